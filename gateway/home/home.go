// Package home knows where a gateway keeps its files.
package home

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Dir is a gateway's home, as an absolute path.
type Dir string

// The places of a gateway that has a user of its own. Its system unit makes both folders.
const (
	System            Dir    = "/var/lib/gw"
	SystemSocketDir   string = "/run/gw/runs"
	SystemAdminSocket string = "/run/gw/admin.sock"
)

// Find returns the first of flag, $GW_HOME, $XDG_STATE_HOME/gw and ~/.local/state/gw that is set.
// For the user who lives in System, the last is System itself.
func Find(flag string) (Dir, error) {
	path := cmp.Or(flag, os.Getenv("GW_HOME"))
	if path == "" {
		state := os.Getenv("XDG_STATE_HOME")
		if !filepath.IsAbs(state) {
			user, err := os.UserHomeDir()
			if err != nil {
				return "", fmt.Errorf("cannot find gw's home (%w); set GW_HOME or pass --home", err)
			}
			if Dir(user) == System {
				return System, nil
			}
			state = filepath.Join(user, ".local", "state")
		}
		path = filepath.Join(state, "gw")
	}
	path, err := filepath.Abs(path)
	return Dir(path), err
}

// Path names a file in the home.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// Config is the configuration file.
func (d Dir) Config() string { return d.Path("gw.toml") }

// AdminSocket is the admin socket, or a link to it if the configuration moves it. So the CLI finds
// the daemon without reading a configuration that may be broken.
func (d Dir) AdminSocket() string { return d.Path("admin.sock") }

// ActionSocketName is the action socket's name in socket_dir.
const ActionSocketName = "gw.sock"

// FinishedPrefix and a run's ID name an empty file, which says that the run's command exited while
// no gateway answered. The next gateway ends the run before it serves.
const FinishedPrefix = "finished-"

// ExpiredPrefix is the same for a run that was expired while the log could not be written.
const ExpiredPrefix = "expired-"

// defaultSocketDir takes the gateway's user, and a digest of its home's path.
const defaultSocketDir = "/tmp/gw-%d-%x"

// DefaultSocketDir is the same for a home in every environment, and short enough for a socket's path.
func (d Dir) DefaultSocketDir() string {
	sum := sha256.Sum256([]byte(d))
	return fmt.Sprintf(defaultSocketDir, os.Geteuid(), sum[:6])
}

// DefaultSocketDirOwner reads the gateway's user from the name of a default socket_dir.
func DefaultSocketDirOwner(folder string) (uid uint32, isDefault bool) {
	var sum []byte
	_, err := fmt.Sscanf(folder, defaultSocketDir+"\n", &uid, &sum)
	return uid, err == nil && len(sum) == 6
}

// ErrExposed means that a home's mode lets other users in.
var ErrExposed = errors.New("open to other users")

// Prepare creates the home if it is missing, and refuses one that another user can reach.
func (d Dir) Prepare() error {
	path := string(d)
	if err := os.MkdirAll(path, 0o700); err != nil {
		return fmt.Errorf("cannot create the home: %w; choose another with --home", err)
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !Owned(info) {
		return fmt.Errorf("the home %s belongs to another user; run gw as its owner, or choose another with --home", path)
	}
	if info.Mode().Perm()&0o077 == 0 {
		return nil
	}
	// An empty folder fresh from mkdir has exposed nothing yet.
	if entries, err := os.ReadDir(path); err == nil && len(entries) == 0 {
		return os.Chmod(path, 0o700)
	}
	return fmt.Errorf("the home %s is %w (mode %04o), and it holds keys; run: chmod 700 %[1]s", path, ErrExposed, info.Mode().Perm())
}

// Owned reports whether the file belongs to this process's user.
func Owned(info os.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}
