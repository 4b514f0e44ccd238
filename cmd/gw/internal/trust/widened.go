package trust

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"

	"gw/janitor/sandbox"
)

// widener adds a CA to trust stores. It keeps the results in a folder, since they are large and seldom change.
type widener struct {
	ca     []byte
	folder string
}

// file returns the store at path as add changes it. It reports false if add returns nil.
func (w widener) file(path string, add func(store []byte) []byte) (sandbox.File, bool) {
	var stat syscall.Stat_t
	_ = syscall.Stat(path, &stat)
	prefix := filepath.Join(w.folder, fmt.Sprintf("trust-%.8x-", sha256.Sum256([]byte(path))))
	kept := fmt.Sprintf("%s%.8x", prefix, sha256.Sum256(fmt.Append(nil, stat.Ino, stat.Size, stat.Ctim, string(w.ca))))
	if _, err := os.Lstat(kept); err == nil {
		return sandbox.File{Path: path, Source: kept}, true
	}
	outdated, _ := filepath.Glob(prefix + "*")
	for _, name := range outdated {
		os.Remove(name)
	}
	store, _ := os.ReadFile(path)
	content := add(store)
	if content != nil {
		_ = renameio.WriteFile(kept, content, 0o644, renameio.WithTempDir(w.folder)) // Otherwise the next run makes it again.
	}
	return sandbox.File{Path: path, Content: content}, content != nil
}
