package audit

import (
	"errors"
	"os"
	"time"

	"golang.org/x/mod/sumdb/note"

	"gw/audit/internal/store"
	gwv1 "gw/proto/gw/v1"
)

// What the tests in package audit_test need of the writer.
const (
	SegmentLength     = segmentLength
	RequestsPerRecord = requestsPerRecord
	FirstFile         = firstFile
	NextFile          = nextFile
)

var (
	ErrUnsure       = store.ErrUnsure
	MaxHeldSegments = &maxHeldSegments
)

func (l *Log) IndexTail() error { return l.betweenCommits((*writer).indexTail) }

func (l *Log) Lock() (lock *os.File) {
	_ = l.betweenCommits(func(w *writer) error { lock = w.lock; return nil })
	return lock
}

// BuildFile writes a file that follows a head, as the holder of the key could.
func BuildFile(path string, signer note.Signer, previous Checkpoint, key string, records ...*gwv1.Record) error {
	b, err := beginFile(path, signer, time.Now, previous, key)
	if err != nil {
		return err
	}
	for _, record := range records {
		err = errors.Join(err, b.add(record))
	}
	return errors.Join(err, b.finish(), b.Close())
}
