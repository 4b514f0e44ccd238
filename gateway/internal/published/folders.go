package published

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"gw/gateway/home"
)

// SocketDir is the folder that runs see. Whoever can write to it could stand in for the gateway.
type SocketDir struct {
	path   string
	locked *os.File
	info   os.FileInfo
}

// NewSocketDir describes the folder, which Restore makes.
func NewSocketDir(path string) *SocketDir { return &SocketDir{path: path} }

// Path is the folder's.
func (d *SocketDir) Path() string { return d.path }

// Intact reports whether the folder is the same one, and still the gateway's alone.
func (d *SocketDir) Intact() bool {
	info, err := os.Lstat(d.path)
	return err == nil && os.SameFile(info, d.info) && d.check(info) == nil
}

func (d *SocketDir) check(info os.FileInfo) error {
	if !home.Owned(info) {
		return fmt.Errorf("socket_dir %s belongs to user %d, who could pose as the gateway there; have it removed, or set another in gw.toml",
			d.path, info.Sys().(*syscall.Stat_t).Uid)
	}
	if !info.IsDir() || info.Mode().Perm()&0o022 != 0 {
		return fmt.Errorf("socket_dir %s must be a folder that only the gateway's user owns and can write to; fix it, or set another in gw.toml", d.path)
	}
	return nil
}

// Restore makes the folder if it is missing, and refuses one that another user owns or can write to.
func (d *SocketDir) Restore() error {
	if err := makeFolder(d.path); err != nil {
		return fmt.Errorf("cannot create the folder for the action socket: %w; set socket_dir in gw.toml", err)
	}
	info, err := os.Lstat(d.path)
	if err != nil {
		return err
	}
	if err := d.check(info); err != nil {
		return err
	}
	folder, err := os.Open(d.path)
	if err != nil {
		return err
	}
	// systemd-tmpfiles leaves a locked folder alone. Serving does not depend on the lock.
	_ = unix.Flock(int(folder.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	d.Close()
	d.locked, d.info = folder, info
	return nil
}

// Close unlocks the folder. It stays, since containers have it mounted.
func (d *SocketDir) Close() { _ = d.locked.Close() }

// Folder is any folder at a path. It is made if it is missing.
type Folder string

// Path is the folder's.
func (f Folder) Path() string { return string(f) }

// Intact reports whether something is there.
func (f Folder) Intact() bool {
	_, err := os.Lstat(string(f))
	return err == nil
}

// Restore makes the folder.
func (f Folder) Restore() error { return makeFolder(string(f)) }

// makeFolder makes what is missing of a path, so that other users can enter it whatever the umask.
func makeFolder(path string) error {
	if _, err := os.Lstat(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	// Whoever made it first, its owner is for the caller to check.
	err := os.Mkdir(path, 0o755)
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return os.Chmod(path, 0o755)
}

// Home is the home that the gateway opened. No other folder can take its place, and it cannot be restored.
type Home struct {
	Dir    home.Dir
	Opened os.FileInfo
}

// Path is the home's.
func (h Home) Path() string { return string(h.Dir) }

// Intact reports whether the path still leads to the home.
func (h Home) Intact() bool {
	info, err := os.Stat(string(h.Dir))
	return err == nil && os.SameFile(info, h.Opened)
}

// Restore fails unless the home is in its place.
func (h Home) Restore() error {
	if h.Intact() {
		return nil
	}
	return fmt.Errorf("the home %s was moved, removed or replaced while the gateway was serving; put it back, or run `gw stop`", h.Dir)
}
