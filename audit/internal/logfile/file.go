package logfile

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"gw/audit/internal/boltread"
	"gw/audit/internal/store"
	gwv1 "gw/proto/gw/v1"
)

// The files of a log in its folder.
const (
	CurrentFile    = "audit.db"
	PublicKeyFile  = "audit.pub"
	PrivateKeyFile = "audit.key"
	// SealedName holds the number of the file's first record, so names sort in the log's order.
	SealedName = "audit-%012d.db"
	// EndedRunsFile holds the runs that ended in sealed files.
	EndedRunsFile = "audit.runs"
	// PendingName is a second name of a sealed file, until its runs are in EndedRunsFile.
	PendingName = "audit.runs.pending-%012d"
)

// File is one file of a log, open for reading.
type File struct {
	*boltread.File
	First  uint64
	Opened *gwv1.LogOpened
	// Version is the format of the first record, which says what was carried into the file.
	Version uint32
	// Head is where reading stops, even if the file grows.
	Head Checkpoint
	// State is what the file ends with. A file that is being written has none.
	State func() (*State, error)
}

// Open opens a file that nobody is writing.
func Open(path string) (*File, error) {
	opened, err := boltread.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{File: opened}
	f.State = sync.OnceValues(func() (*State, error) {
		s := NewState(f.Get)
		return s, f.View(func(t *boltread.Tree) error { return s.Load(t, f.First, f.Head) })
	})
	if err := f.View(f.identify); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// Numbered finds the files in a folder that are named by SealedName or PendingName, by their first record.
func Numbered(dir, name string) map[uint64]string {
	entries, _ := os.ReadDir(dir) // Sealed files are optional, and an admin need not be able to see them.
	found := map[uint64]string{}
	for _, e := range entries {
		var first uint64
		if _, err := fmt.Sscanf(e.Name(), name, &first); err == nil && e.Name() == fmt.Sprintf(name, first) {
			found[first] = filepath.Join(dir, e.Name())
		}
	}
	return found
}

// ReadHead returns a file's signed head. In EndedRunsFile it is that of the last sealed file whose runs are there.
func ReadHead(t *boltread.Tree) (Checkpoint, error) {
	text, err := t.Get(HeadBucket, []byte(OnlyKey))
	if err != nil {
		return Checkpoint{}, err
	}
	head, err := ParseCheckpoint(string(text))
	if err != nil {
		return head, fmt.Errorf("its signed head: %w", err)
	}
	return head, nil
}

func (f *File) identify(t *boltread.Tree) (err error) {
	if f.Head, err = ReadHead(t); err != nil {
		return err
	}
	err = t.Each(RecordsBucket, nil, func(key, _ []byte) error {
		if len(key) == 8 {
			f.First = binary.BigEndian.Uint64(key)
		}
		return boltread.ErrStop
	})
	if err != nil {
		return err
	}
	if f.First == 0 || f.First > f.Head.Records {
		return errors.New("its first record is missing")
	}
	record, err := ReadRecord(t, f.First)
	if err != nil {
		return err
	}
	f.Opened, f.Version = record.GetLogOpened(), record.Version
	if f.Opened == nil {
		return fmt.Errorf("record %d is missing or changed: the file does not begin with the record that opens it", max(f.First-1, 1))
	}
	return nil
}

// Load resumes from the index and replays the records after it, which must chain to the head.
func (s *State) Load(t *boltread.Tree, first uint64, head Checkpoint) error {
	if err := s.Resume(t); err != nil {
		return err
	}
	indexed := s.Tail.Last
	if indexed < first || indexed > head.Records {
		return ErrIndexDamaged
	}
	var previous [sha256.Size]byte
	err := EachStored(t, indexed, head.Records, func(seq uint64, stored []byte) error {
		if seq > indexed {
			record := new(gwv1.Record)
			if err := Decode(record, seq, stored); err != nil {
				return err
			}
			if !bytes.Equal(record.PrevHash, previous[:]) {
				return BrokenLink(t, seq, head)
			}
			if err := s.Apply(record); err != nil {
				return fmt.Errorf("record %d: %w", seq, err)
			}
		}
		previous = sha256.Sum256(stored)
		return nil
	})
	if err != nil {
		return err
	}
	return EndsAt(t, head, previous)
}

// EndsAt checks that the file's last record is the one that the head signs.
func EndsAt(t *boltread.Tree, head Checkpoint, last [sha256.Size]byte) error {
	if last != head.Hash {
		return fmt.Errorf("record %d was changed: its hash is not the one in the signed head", head.Records)
	}
	return t.Each(RecordsBucket, append(store.SeqKey(head.Records), 0), func(_, _ []byte) error {
		return fmt.Errorf("record %d is not covered by the signed head", head.Records+1)
	})
}

// Tampered tells a record that was changed from one that was wrong, or newer, when it was written.
func Tampered(t *boltread.Tree, seq uint64, head Checkpoint) error {
	next := &gwv1.Record{PrevHash: head.Hash[:]}
	if seq < head.Records {
		stored, _ := t.Get(RecordsBucket, store.SeqKey(seq+1))
		next.Reset()
		_ = Unmarshal(stored, next)
	}
	stored, _ := t.Get(RecordsBucket, store.SeqKey(seq))
	if sum := sha256.Sum256(stored); !bytes.Equal(sum[:], next.PrevHash) {
		return fmt.Errorf("record %d was changed: its hash is not the one that the log holds after it", seq)
	}
	return nil
}

// BrokenLink names the culprit when a record does not hold the hash of the one before. If the later
// one was changed, the link after it is broken too.
func BrokenLink(t *boltread.Tree, seq uint64, head Checkpoint) error {
	return cmp.Or(Tampered(t, seq, head), fmt.Errorf("record %d was changed: its hash is not the one that record %d holds", seq-1, seq))
}
