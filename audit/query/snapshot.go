package query

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"gw/audit/internal/boltread"
	"gw/audit/internal/logfile"
	"gw/audit/internal/store"
)

// Snapshot writes a consistent copy of the current file while commits go on.
//
// It holds no bbolt transaction: under load that would stop the reuse of pages, and the file would grow
// exponentially with its own freelist. Instead the few pages that an append replaces are read first, and
// the index waits in memory. Every other page that is in use stays as it is.
func (l Live) Snapshot(w io.Writer) error {
	var saved map[int64][]byte
	s, err := l.log.BeginSnapshot(func(s *store.Snapshot, last uint64) error {
		t, err := boltread.ReadTree(s, s.Size)
		if err != nil {
			return err
		}
		// An append rewrites the paths to the head and to the last record.
		_, headErr := logfile.ReadHead(&t)
		_, lastErr := logfile.ReadRecord(&t, last)
		saved, err = t.Volatile()
		return errors.Join(headErr, lastErr, err)
	})
	if err != nil {
		return err
	}
	defer s.Close()
	next := int64(0)
	for _, at := range append(slices.Sorted(maps.Keys(saved)), s.Size) {
		if _, err := io.CopyN(w, io.NewSectionReader(s, next, at-next), at-next); err != nil {
			return err
		}
		if s.Overtaken() {
			return errors.New("the snapshot was given up because the log grew too far ahead of it; write it to a faster file")
		}
		if _, err := w.Write(saved[at]); err != nil {
			return err
		}
		next = at + int64(len(saved[at]))
	}
	return nil
}

// SnapshotFile is Snapshot for a file that nobody is writing.
func SnapshotFile(path string, w io.Writer) error {
	f, err := logfile.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err = io.Copy(w, io.NewSectionReader(f, 0, f.Size())); errors.Is(err, boltread.ErrChanged) {
		return fmt.Errorf("%s: %w", path, err)
	}
	return err
}
