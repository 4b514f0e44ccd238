package store

import (
	"os"
	"sync/atomic"
)

// snapshots tracks the pages that a Snapshot may still need. A Write frees such pages, and the transaction after it reuses them.
type snapshots struct {
	open atomic.Int32
	// recycled is the number of writes whose pages may have been reused.
	writes   uint64
	recycled atomic.Uint64
}

// Snapshot is a file as of one commit, read without a transaction. Close it.
type Snapshot struct {
	*os.File
	Size   int64
	of     *DB
	writes uint64
}

// BeginSnapshot calls save, which must be brief and read every page that an Update may change. Only whoever changes
// the file may call it.
func (d *DB) BeginSnapshot(name string, save func(*Snapshot) error) (*Snapshot, error) {
	handle, err := d.reopen(name)
	if err != nil {
		return nil, err
	}
	d.open.Add(1)
	s := &Snapshot{File: handle, Size: d.used, of: d, writes: d.writes}
	if err := save(s); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// HasSnapshot reports whether a Write would spoil a snapshot.
func (d *DB) HasSnapshot() bool { return d.open.Load() > 0 }

// Overtaken reports whether a Write could wait no longer, so that what was read lately may be wrong.
func (s *Snapshot) Overtaken() bool { return s.of.recycled.Load() > s.writes }

// Close gives the snapshot up.
func (s *Snapshot) Close() error {
	s.of.open.Add(-1)
	return s.File.Close()
}
