package boltread

import (
	"errors"
	"fmt"
	"io"
	"os"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"
)

var (
	// ErrInUse means that another process is writing the file.
	ErrInUse = errors.New("another process is using the audit log")
	// ErrChanged means that a writer came after the file was opened.
	ErrChanged = errors.New("gw wrote to it while it was being read; run this command again")
)

// File is a file that is open for reading. It holds no lock, so a slow reader never keeps a writer out.
// Instead its reads fail with ErrChanged once another process has committed.
type File struct {
	Path   string
	handle *os.File
	info   os.FileInfo
	// live is the writer's side of the file, if this process is writing it.
	live *bolt.DB
	tree Tree
}

// Open opens a file that nobody is writing.
func Open(path string) (*File, error) {
	// Without O_NONBLOCK a named pipe would hang.
	handle, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	f := &File{Path: path, handle: handle}
	err = unix.Flock(int(handle.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrInUse
	} else if err == nil {
		err = errors.Join(f.Settle(), unix.Flock(int(handle.Fd()), unix.LOCK_UN))
	}
	if err != nil {
		_ = handle.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

// Live reads, through a handle that it takes over, a file that this process writes or has written through db.
func Live(handle *os.File, db *bolt.DB) *File {
	return &File{Path: handle.Name(), handle: handle, live: db}
}

// Settle ends the tie of a Live file to its writer, who will commit no more. It is then safe for concurrent use.
func (f *File) Settle() (err error) {
	f.info, err = f.handle.Stat()
	switch {
	case err != nil:
		return err
	case !f.info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	case f.info.Size() == 0:
		return errors.New("it is empty")
	}
	f.tree, err = ReadTree(f.handle, f.info.Size())
	f.live, f.tree.file = nil, f
	return err
}

// Size returns the bytes that were in use when the file was opened.
func (f *File) Size() int64 { return int64(f.tree.pages * f.tree.pageSize) }

// ReadAt reads the file as it was when it was opened.
func (f *File) ReadAt(data []byte, at int64) (int, error) {
	n, err := f.handle.ReadAt(data, at)
	// No page is reused before the next commit has written its meta page, which is the older of the two.
	var txid [8]byte
	if _, err := f.handle.ReadAt(txid[:], int64((f.tree.txid+1)%2*f.tree.pageSize+64)); err != nil {
		return 0, err
	}
	if native.Uint64(txid[:]) > f.tree.txid {
		return 0, ErrChanged
	}
	return n, err
}

// Changed reports whether the file has been written to or replaced since it was opened.
func (f *File) Changed() bool {
	_, err := f.ReadAt(nil, 0)
	now, statErr := os.Stat(f.Path)
	return errors.Is(err, ErrChanged) || statErr == nil && !os.SameFile(now, f.info)
}

// View reads the file's last commit. Its errors name the file.
func (f *File) View(read func(*Tree) error) (err error) {
	if f.handle == nil {
		again, err := Open(f.Path)
		if err != nil {
			return err
		}
		defer again.Close()
		return again.View(read)
	}
	if f.live == nil {
		t := f.tree
		err = read(&t)
	} else {
		err = f.live.View(func(tx *bolt.Tx) error { return read(TreeOf(tx, f.handle)) })
	}
	if f.live != nil && errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
		// It has been sealed since it was opened.
		err = f.Settle()
		if err == nil {
			return f.View(read)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.Path, err)
	}
	return nil
}

// Get returns nil for a key that is not there.
func (f *File) Get(in Bucket, key []byte) (value []byte, err error) {
	err = f.View(func(t *Tree) error { value, err = t.Get(in, key); return err })
	return value, err
}

// OpenOnlyToView closes a file that will never change, and has each View open it again.
func (f *File) OpenOnlyToView() {
	_ = f.handle.Close()
	f.handle = nil
}

// Close closes the handle.
func (f *File) Close() error { return f.handle.Close() }

// TreeOf reads the commit that a transaction sees through file, until the transaction ends.
func TreeOf(tx *bolt.Tx, file io.ReaderAt) *Tree {
	pageSize := uint64(tx.DB().Info().PageSize)
	return &Tree{file: file, pageSize: pageSize, pages: uint64(tx.Size()) / pageSize, root: uint64(tx.Cursor().Bucket().Root())}
}
