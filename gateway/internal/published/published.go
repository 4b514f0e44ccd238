// Package published keeps the daemon's sockets and files at the paths where clients look for them. It puts
// back what was removed or replaced, and reports what it may not take back.
package published

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/google/renameio/v2"

	"gw/gateway/home"
)

// Entry is something that is kept at a path.
type Entry interface {
	Path() string
	// Intact reports whether the path still leads to it. It changes nothing, and is cheap.
	Intact() bool
	// Restore makes the path lead to it, or says why that is not safe.
	Restore() error
}

// Set is a folder and the entries that depend on it. It is safe for concurrent use.
type Set struct {
	logger *slog.Logger

	mu      sync.Mutex
	folder  Entry
	entries []Entry
	// reported is the last failure that was logged.
	reported string
}

// NewSet restores the folder. Later, nothing is restored in it unless it is intact.
func NewSet(folder Entry, logger *slog.Logger) (*Set, error) {
	return &Set{folder: folder, logger: logger}, folder.Restore()
}

// Add restores an entry, and keeps it from then on.
func (s *Set) Add(entry Entry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := entry.Restore(); err != nil {
		return err
	}
	s.entries = append(s.entries, entry)
	return nil
}

// Intact reports whether Repair has nothing to do.
func (s *Set) Intact() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	intact := s.reported == "" && s.folder.Intact()
	for _, entry := range s.entries {
		intact = intact && entry.Intact()
	}
	return intact
}

// Repair restores what is not intact. The error names each path that clients must not trust.
func (s *Set) Repair() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.repair(s.folder)
	if err == nil {
		for _, entry := range s.entries {
			err = errors.Join(err, s.repair(entry))
		}
	}
	if err == nil {
		s.reported = ""
	} else if err.Error() != s.reported {
		s.reported = err.Error()
		s.logger.Error("a path is no longer the gateway's", "error", err)
	}
	return err
}

func (s *Set) repair(entry Entry) error {
	if entry.Intact() {
		return nil
	}
	if err := entry.Restore(); err != nil {
		return err
	}
	s.logger.Warn("restored a path that was removed or replaced", "path", entry.Path())
	return nil
}

// File keeps a file that every user can read.
func (s *Set) File(path string, content []byte) error {
	return s.Add(&file{path: path, content: content})
}

type file struct {
	path    string
	content []byte
	written os.FileInfo
}

func (f *file) Path() string { return f.path }

func (f *file) Intact() bool {
	info, err := os.Lstat(f.path)
	return err == nil && os.SameFile(info, f.written) && info.Size() == f.written.Size() && info.ModTime().Equal(f.written.ModTime())
}

func (f *file) Restore() (err error) {
	// A file that is right already is not written: the daemon must be able to start on a full disk.
	if !f.isRight() {
		if err := renameio.WriteFile(f.path, f.content, 0o644, renameio.IgnoreUmask(), renameio.WithTempDir(filepath.Dir(f.path))); err != nil {
			// The error names a temporary file, which differs at each attempt.
			return fmt.Errorf("cannot write %s: %w", f.path, cmp.Or(errors.Unwrap(err), err))
		}
	}
	f.written, err = os.Lstat(f.path)
	return err
}

func (f *file) isRight() bool {
	info, err := os.Lstat(f.path)
	if err != nil || !info.Mode().IsRegular() || !home.Owned(info) || info.Size() != int64(len(f.content)) {
		return false
	}
	content, _ := os.ReadFile(f.path)
	return string(content) == string(f.content)
}

// Link keeps a symbolic link to a socket, in the place of a socket.
func (s *Set) Link(path, target string) error { return s.Add(link{path, target}) }

type link struct{ path, target string }

func (l link) Path() string { return l.path }

func (l link) Intact() bool {
	target, _ := os.Readlink(l.path)
	return target == l.target
}

func (l link) Restore() error {
	if err := os.Remove(l.path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.Symlink(l.target, l.path)
}
