package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gw/audit/internal/boltread"
)

// DraftSuffix marks a file that is being built, and is renamed when it is whole.
const DraftSuffix = ".next"

// Exists says yes if it cannot tell.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// SameFile reports whether two paths lead to one file.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// IsAt reports whether path still leads to a file. It says yes if it cannot tell.
func IsAt(file os.FileInfo, path string) bool {
	// Asking for a file's times would make its next write store new ones, and so slow its sync.
	var now unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO, &now); err != nil {
		return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR)
	}
	was, ok := file.Sys().(*syscall.Stat_t)
	return ok && was.Ino == now.Ino && was.Dev == unix.Mkdev(now.Dev_major, now.Dev_minor)
}

// IsAt reports whether path still leads to this file.
func (d *DB) IsAt(path string) bool { return IsAt(d.info, path) }

// SyncDir makes the names in a folder durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// Lock opens a file with os.OpenFile's flag and locks it with flock's how. The error is boltread.ErrInUse if it may not wait.
func Lock(path string, flag, how int) (*os.File, error) {
	file, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), how)
	if err == nil {
		return file, nil
	}
	_ = file.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = boltread.ErrInUse
	}
	return nil, fmt.Errorf("%s: %w", path, err)
}

// Release unlocks a file before closing it. A child between fork and exec shares the lock, and would keep it.
func Release(file *os.File) error {
	_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
	return file.Close()
}

// CopyTo durably copies the open file to path, and opens the copy. A file that is in the way gets the name aside.
func (d *DB) CopyTo(path string) (copied *DB, aside string, err error) {
	if err := d.View(func(*boltread.Tree) error { return nil }); err != nil {
		return nil, "", err
	}
	draft := path + DraftSuffix
	defer os.Remove(draft)
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, "", err
	}
	_, err = io.Copy(file, io.NewSectionReader(d.file, 0, d.used))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return nil, "", err
	}
	if copied, err = Open(draft); err != nil {
		return nil, "", err
	}
	if Exists(path) {
		aside = path + ".replaced-" + time.Now().UTC().Format("20060102T150405.000")
		err = os.Link(path, aside)
	}
	if err == nil {
		err = errors.Join(os.Rename(draft, path), SyncDir(filepath.Dir(path)))
	}
	if err != nil {
		return nil, "", errors.Join(err, copied.Close())
	}
	return copied, aside, nil
}
