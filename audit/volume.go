package audit

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	gwv1 "gw/proto/gw/v1"
)

const (
	// Outgrowing the mapping would make the writer wait for every reader. It costs only address space.
	mapSize  = 1 << (strconv.IntSize/8 + 26)
	roomStep = 256 << 10
)

// errUnsure means that a commit failed at a point where it may or may not be on disk.
var errUnsure = errors.New("the file's state is uncertain; check the disk, and restart the gateway")

// errDamaged follows a panic, after which bbolt may still hold its lock.
var errDamaged = fmt.Errorf("the file was damaged while in use: %w", errUnsure)

func unsure(err error) error {
	if errors.Is(err, errUnsure) {
		return err
	}
	return fmt.Errorf("%w: %w", err, errUnsure)
}

// volume is the file that is being written. Other goroutines may use only get, pin and the atomic fields.
type volume struct {
	db     *bolt.DB
	file   *os.File
	signer note.Signer
	now    func() time.Time
	first  uint64
	head   Checkpoint
	// The bytes up to used are bbolt's. Those from there to allocated are zeros that the disk has accepted.
	used, allocated int64
	short           bool
	buffer          []byte

	// An index write frees pages that a snapshot may still need, and the commit after it reuses them.
	// recycled is the number of index writes for which that has begun.
	snapshots   atomic.Int32
	indexWrites uint64
	recycled    atomic.Uint64
}

func openVolume(path string, signer note.Signer, now func() time.Time) (*volume, error) {
	v := &volume{signer: signer, now: now}
	db, err := bolt.Open(path, 0o600, &bolt.Options{
		Timeout: time.Nanosecond, InitialMmapSize: mapSize, NoStatistics: true,
		OpenFile: func(path string, flag int, mode os.FileMode) (file *os.File, err error) {
			v.file, err = os.OpenFile(path, flag, mode)
			return v.file, err
		},
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s: %w", path, ErrInUse)
	}
	if err != nil {
		return nil, err
	}
	v.db, db.AllocSize = db, 0
	return v, v.measure()
}

func (v *volume) measure() error {
	return v.db.View(func(tx *bolt.Tx) error { v.used = tx.Size(); return nil })
}

// makeRoom has the disk set n more bytes aside. Writing zeros, unlike fallocate, also spares later
// commits from syncing the file's metadata.
func (v *volume) makeRoom(n int64) error {
	v.allocated = max(v.allocated, v.used)
	if !v.short && v.allocated >= v.used+n {
		return nil
	}
	v.short = true
	zeros := make([]byte, 4096)
	for v.allocated < v.used+n+roomStep {
		if _, err := v.file.WriteAt(zeros, v.allocated); err != nil {
			return err
		}
		v.allocated += int64(len(zeros))
	}
	v.short = false
	return nil
}

// append chains the records, which have their sequence numbers, and signs the new head in the same transaction.
func (v *volume) append(records []*gwv1.Record, size int) error {
	head := v.head
	if cap(v.buffer) < size || cap(v.buffer) > max(size, roomStep) {
		v.buffer = make([]byte, max(size, roomStep/4))
	}
	err := v.update(func(tx *bolt.Tx) error {
		chain, free := tx.Bucket([]byte(recordsBucket)), v.buffer
		chain.FillPercent = 1
		for _, record := range records {
			if record.Version = formatVersion; record.Seq > 1 {
				record.PrevHash = head.hash[:]
			}
			stored, err := proto.MarshalOptions{}.MarshalAppend(free[:0], record)
			if record.PrevHash = nil; err != nil {
				return err
			}
			free = stored[len(stored):]
			if err := chain.Put(seqKey(record.Seq), stored); err != nil {
				return err
			}
			head.Records, head.hash = record.Seq, sha256.Sum256(stored)
		}
		if err := head.sign(v.signer, v.now()); err != nil {
			return err
		}
		return tx.Bucket([]byte(headBucket)).Put([]byte(onlyKey), []byte(head.Text))
	})
	if err == nil {
		v.head = head
	}
	return err
}

// storedSize bounds what a record takes in the file.
func storedSize(record *gwv1.Record) int { return proto.Size(record) + 72 }

func (v *volume) writeIndex(entries []entry) error {
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.in, b.in), bytes.Compare(a.key, b.key)) })
	defer func() { v.indexWrites++; v.releaseMemory() }()
	return v.update(func(tx *bolt.Tx) error {
		var b *bolt.Bucket
		for i, e := range entries {
			if i == 0 || e.in != entries[i-1].in {
				if b = tx.Bucket([]byte(e.in)); e.in == blocksBucket || e.in == segmentsBucket || e.in == endsBucket {
					b.FillPercent = 1
				}
			}
			var err error
			if e.value == nil {
				err = b.Delete(e.key)
			} else if e.in != activeBucket || b.Get(e.key) == nil {
				err = b.Put(e.key, e.value)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// releaseMemory unmaps the pages that bbolt has touched, which would otherwise add up to the whole file.
func (v *volume) releaseMemory() {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, v.db.Info().Data, uintptr(v.used), unix.MADV_DONTNEED)
}

func (v *volume) update(change func(*bolt.Tx) error) (err error) {
	defer survive(&err, debug.SetPanicOnFault(true))
	v.recycled.Store(v.indexWrites)
	var id int
	failure := v.db.Update(func(tx *bolt.Tx) error { id = tx.ID(); return change(tx) })
	err = v.db.View(func(tx *bolt.Tx) error {
		// The meta page was written and its sync failed.
		if v.used = tx.Size(); failure != nil && tx.ID() == id {
			return failure
		}
		return nil
	})
	if err != nil {
		return unsure(err)
	}
	return failure
}

func (v *volume) get(in bucket, key []byte) (value []byte, err error) {
	err = v.db.View(func(tx *bolt.Tx) (err error) {
		// Only in here: a panic while a transaction begins leaves bbolt locked, and a crash is better than a hang.
		defer survive(&err, debug.SetPanicOnFault(true))
		value = bytes.Clone(tx.Bucket([]byte(in)).Get(key))
		return nil
	})
	return value, err
}

// survive turns bbolt's panic over a file that was damaged under it into an error.
func survive(err *error, panicOnFault bool) {
	debug.SetPanicOnFault(panicOnFault)
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v: %w", cause, errDamaged)
	}
}

// pin reads the last commit through file. The writer cannot reuse pages meanwhile, so read must be brief.
func (v *volume) pin(file *os.File, read func(*tree) error) error {
	tx, err := v.db.Begin(false)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It fails only on a transaction that is closed.
	pageSize := uint64(v.db.Info().PageSize)
	return read(&tree{file: file, pageSize: pageSize, pages: uint64(tx.Size()) / pageSize, root: uint64(tx.Cursor().Bucket().Root())})
}
