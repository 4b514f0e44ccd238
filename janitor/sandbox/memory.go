package sandbox

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// linkMemory is a folder that notes where hidden names led through links, a file for each. A run can
// remove such a link from a sandbox that it nests, and the next would then leave the target bare.
type linkMemory string

// openLinkMemory makes the folder at once, since only what exists can be hidden. A user without a place
// for state has no memory.
func openLinkMemory() linkMemory {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		state = filepath.Join(os.Getenv("HOME"), ".local", "state")
	}
	dir := filepath.Join(state, "gw-links")
	if !filepath.IsAbs(dir) || os.MkdirAll(dir, 0o700) != nil {
		return ""
	}
	return linkMemory(dir)
}

// note lets a run start even on a full disk.
func (m linkMemory) note(name, target string) {
	if m == "" || name == target {
		return
	}
	entry := name + "\x00" + target
	path := filepath.Join(string(m), fmt.Sprintf("%x", sha256.Sum256([]byte(entry))))
	if resolve(path) == "" {
		_ = renameio.WriteFile(path, []byte(entry), 0o600, renameio.WithTempDir(string(m)))
	}
}

// strays are the targets that their names no longer lead to. It forgets those that are gone.
func (m linkMemory) strays() (targets []string) {
	files, _ := os.ReadDir(string(m))
	for _, file := range files {
		path := filepath.Join(string(m), file.Name())
		entry, _ := os.ReadFile(path)
		name, target, whole := strings.Cut(string(entry), "\x00")
		if _, err := os.Lstat(target); whole && os.IsNotExist(err) {
			_ = os.Remove(path)
		} else if whole && resolve(name) != target {
			targets = append(targets, target)
		}
	}
	return targets
}
