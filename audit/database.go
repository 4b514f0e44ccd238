package audit

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"

	"gw/audit/internal/boltread"
)

const (
	// Outgrowing the mapping would make the writer wait for every reader. It costs only address space.
	mapSize = 1 << (strconv.IntSize/8 + 26)
	// lockTimeout outlasts a reader, who locks a file only while opening it.
	lockTimeout = 2 * time.Second
	// draftSuffix marks a file that is being built, and is renamed when it is whole.
	draftSuffix = ".next"
)

var (
	// errUnsure means that a commit failed at a point where it may or may not be on disk.
	errUnsure = errors.New("the file's state is uncertain; check the disk, and restart the gateway")
	// errDamaged follows a panic, after which bbolt may still hold its lock.
	errDamaged = fmt.Errorf("the file was damaged or overwritten while in use: %w", errUnsure)
)

func unsure(err error) error {
	if errors.Is(err, errUnsure) {
		return err
	}
	return fmt.Errorf("%w: %w", err, errUnsure)
}

// database is a bbolt file that is open for writing. One goroutine at a time may update it.
type database struct {
	db   *bolt.DB
	file *os.File
	info os.FileInfo
	// used is the number of bytes that bbolt uses, and txid its last commit.
	used int64
	txid int
}

// openDatabase needs a file that boltread has opened: bbolt would take an empty one for new, and crash on a damaged one.
func openDatabase(path string) (d *database, err error) {
	d = new(database)
	d.db, err = bolt.Open(path, 0o600, &bolt.Options{
		Timeout: lockTimeout, InitialMmapSize: mapSize, NoStatistics: true,
		OpenFile: func(path string, flag int, mode os.FileMode) (file *os.File, err error) {
			if d.file, err = os.OpenFile(path, flag, mode); err != nil {
				return nil, err
			}
			d.info, err = d.file.Stat()
			return d.file, err
		},
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is locked by a program that is no gateway; `fuser` names it: %w", path, errForeignLock)
	}
	if err != nil {
		return nil, err
	}
	d.db.AllocSize = 0
	return d, d.measure()
}

var errForeignLock = errors.New("end that program, and try again")

// createDatabase replaces whatever is at path.
func createDatabase(path string, buckets ...boltread.Bucket) (*database, error) {
	if err := os.RemoveAll(path); err != nil {
		return nil, err
	}
	d, err := openDatabase(path)
	if err != nil {
		return nil, err
	}
	err = d.update(func(tx *bolt.Tx) error {
		for _, name := range buckets {
			if _, err := tx.CreateBucket([]byte(name)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, d.db.Close())
	}
	return d, nil
}

func (d *database) measure() error {
	return d.db.View(func(tx *bolt.Tx) error { d.used, d.txid = tx.Size(), tx.ID(); return nil })
}

func (d *database) update(change func(*bolt.Tx) error) (err error) {
	defer recoverDamage(&err, debug.SetPanicOnFault(true))
	before := d.txid
	failure := d.db.Update(func(tx *bolt.Tx) error {
		if tx.ID() != before+1 {
			return errDamaged
		}
		return change(tx)
	})
	if err := d.measure(); err != nil {
		return unsure(err)
	}
	if failure != nil && d.txid != before {
		// The meta page was written and its sync failed.
		return unsure(failure)
	}
	return failure
}

func (d *database) get(in boltread.Bucket, key []byte) (value []byte, err error) {
	err = d.db.View(func(tx *bolt.Tx) (err error) {
		// Only in here: a panic while a transaction begins leaves bbolt locked, and a crash is better than a hang.
		defer recoverDamage(&err, debug.SetPanicOnFault(true))
		if bucket := tx.Bucket([]byte(in)); bucket != nil {
			value = bytes.Clone(bucket.Get(key))
		}
		return nil
	})
	return value, err
}

// view reads the last commit. The writer cannot reuse pages meanwhile, so read must be brief.
func (d *database) view(read func(*boltread.Tree) error) error {
	return boltread.Pin(d.db, d.file, read)
}

// releaseMemory unmaps the pages that bbolt has touched, which would otherwise add up to the whole file.
func (d *database) releaseMemory() {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, d.db.Info().Data, uintptr(d.used), unix.MADV_DONTNEED)
}

// recoverDamage turns bbolt's panic over a file that was damaged under it into an error.
func recoverDamage(err *error, panicOnFault bool) {
	debug.SetPanicOnFault(panicOnFault)
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v: %w", cause, errDamaged)
	}
}
