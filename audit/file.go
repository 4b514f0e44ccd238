package audit

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"

	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	gwv1 "gw/proto/gw/v1"
)

// file is one file of a log, open for reading.
type file struct {
	path   string
	handle *os.File
	// live is the writer's side of the file, if this process is writing it.
	live   *volume
	still  tree
	size   int64
	first  uint64
	opened *gwv1.LogOpened
	// head is where reading stops, even if the file grows.
	head        Checkpoint
	carriedEnds map[uint64]*gwv1.Record
	// state is what the file ends with. A file that is being written has none.
	state func() (*state, error)
}

// openFile opens a file that nobody is writing, and keeps writers out of it.
func openFile(path string) (*file, error) {
	// Without O_NONBLOCK a named pipe would hang.
	handle, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	f := &file{path: path, handle: handle}
	f.state = sync.OnceValues(func() (*state, error) {
		s := newState(f.get)
		return s, f.view(func(t *tree) error { return s.load(t, f.first, f.head) })
	})
	if err = flock(handle, unix.LOCK_SH); err == nil {
		err = f.settle()
	}
	if err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if err := f.view(f.identify); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

func (f *file) Close() error { return release(f.handle) }

func (f *file) settle() error {
	info, err := f.handle.Stat()
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	case info.Size() == 0:
		return errors.New("it is empty")
	}
	f.live = nil
	f.still, err = readTree(f.handle, info.Size())
	f.size = int64(f.still.pages * f.still.pageSize)
	return err
}

// view reads the file's last commit. Its errors name the file.
func (f *file) view(read func(*tree) error) (err error) {
	if f.live == nil {
		t := f.still
		err = read(&t)
	} else if err = f.live.pin(f.handle, read); errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
		// It has been sealed since it was opened.
		if err = f.settle(); err == nil {
			return f.view(read)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.path, err)
	}
	return nil
}

func (f *file) get(in bucket, key []byte) (value []byte, err error) {
	err = f.view(func(t *tree) error { value, err = t.get(in, key); return err })
	return value, err
}

func (f *file) identify(t *tree) error {
	text, err := t.get(headBucket, []byte(onlyKey))
	if err != nil {
		return err
	}
	if f.head, err = ParseCheckpoint(string(text)); err != nil {
		return fmt.Errorf("its signed head: %w", err)
	}
	err = t.each(recordsBucket, nil, func(key, _ []byte) error {
		if len(key) == 8 {
			f.first = binary.BigEndian.Uint64(key)
		}
		return errStop
	})
	if err != nil {
		return err
	}
	if f.first == 0 || f.first > f.head.Records {
		return errors.New("its first record is missing")
	}
	record, err := t.record(f.first)
	if err != nil {
		return err
	}
	if f.opened = record.GetLogOpened(); f.opened == nil {
		return fmt.Errorf("record %d is missing or changed: the file does not begin with the record that opens it", max(f.first-1, 1))
	}
	return nil
}

// load resumes from the index and replays the records after it, which must chain to the head.
func (s *state) load(t *tree, first uint64, head Checkpoint) error {
	if err := s.resume(t); err != nil {
		return err
	}
	indexed := s.tail.last
	if indexed < first || indexed > head.Records {
		return errIndexDamaged
	}
	var previous hash
	err := t.stored(indexed, head.Records, func(seq uint64, stored []byte) error {
		if seq > indexed {
			record := new(gwv1.Record)
			if err := decode(record, seq, stored); err != nil {
				return err
			}
			if !bytes.Equal(record.PrevHash, previous[:]) {
				return brokenLink(t, seq, head)
			}
			if err := s.apply(record); err != nil {
				return fmt.Errorf("record %d: %w", seq, err)
			}
		}
		previous = sha256.Sum256(stored)
		return nil
	})
	if err != nil {
		return err
	}
	return endsAt(t, head, previous)
}

// endsAt checks that the file's last record is the one that the head signs.
func endsAt(t *tree, head Checkpoint, last hash) error {
	if last != head.hash {
		return fmt.Errorf("record %d was changed: its hash is not the one in the signed head", head.Records)
	}
	return t.each(recordsBucket, append(seqKey(head.Records), 0), func(_, _ []byte) error {
		return fmt.Errorf("record %d is not covered by the signed head", head.Records+1)
	})
}

// changed tells a record that was tampered with from one that was wrong, or newer, when it was written.
func changed(t *tree, seq uint64, head Checkpoint) error {
	next := &gwv1.Record{PrevHash: head.hash[:]}
	if seq < head.Records {
		stored, _ := t.get(recordsBucket, seqKey(seq+1))
		next.Reset()
		_ = proto.Unmarshal(stored, next)
	}
	stored, _ := t.get(recordsBucket, seqKey(seq))
	if sum := sha256.Sum256(stored); !bytes.Equal(sum[:], next.PrevHash) {
		return fmt.Errorf("record %d was changed: its hash is not the one that the log holds after it", seq)
	}
	return nil
}

// brokenLink names the culprit when a record does not hold the hash of the one before. If the later
// one was changed, the link after it is broken too.
func brokenLink(t *tree, seq uint64, head Checkpoint) error {
	return cmp.Or(changed(t, seq, head), fmt.Errorf("record %d was changed: its hash is not the one that record %d holds", seq-1, seq))
}
