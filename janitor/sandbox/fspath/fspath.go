// Package fspath has the operations on paths that the sandbox's packages share.
package fspath

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Within reports whether path is dir or lies below it. Both are clean and absolute.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// WithinAny is Within for any of several folders.
func WithinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(path, dir) })
}

// WithinSet is WithinAny for many folders.
func WithinSet(path string, dirs map[string]bool) bool {
	for ; len(path) > 1; path = filepath.Dir(path) {
		if dirs[path] {
			return true
		}
	}
	return false
}

// Resolve follows every link in a name. It returns "" for a name that leads nowhere.
func Resolve(name string) string {
	if name == "" {
		return ""
	}
	path, _ := filepath.EvalSymlinks(name)
	return path
}

// From returns name as a clean path, taken from dir if it is relative.
func From(dir, name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(dir, name)
}

// Exists reports whether there is anything at path, even a dangling link.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// IsDir reports whether path is a folder, and not a link to one.
func IsDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// Glob returns the existing names that an absolute pattern stands for. The longest part of the pattern
// that exists is taken literally, since a home's name may hold a bracket.
func Glob(pattern string) []string {
	base := pattern
	for base != "/" && Resolve(base) == "" {
		base = filepath.Dir(base)
	}
	if base == pattern {
		return []string{pattern}
	}
	escaped := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(base)
	matches, _ := filepath.Glob(escaped + pattern[len(base):])
	return slices.DeleteFunc(matches, func(match string) bool { return Resolve(match) == "" })
}

// RemoveAll is os.RemoveAll for a tree whose folders may be read-only, as in Go's module cache.
func RemoveAll(path string) error {
	if err := os.RemoveAll(path); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(path)
}
