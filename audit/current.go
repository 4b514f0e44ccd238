package audit

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/mod/sumdb/note"
	"google.golang.org/protobuf/proto"

	"gw/audit/internal/logfile"
	gwv1 "gw/proto/gw/v1"
)

const roomStep = 256 << 10

// current is the file that is being written. Other goroutines may only read it, and use the atomic fields.
type current struct {
	*database
	signer note.Signer
	now    func() time.Time
	first  uint64
	head   Checkpoint
	// The bytes from used to allocated are zeros that the disk has accepted.
	allocated int64
	short     bool

	// staged is the records of the next commit, encoded in buffer, and stagedHead the head after them.
	staged     []*gwv1.Record
	stored     [][]byte
	buffer     []byte
	stagedHead Checkpoint

	// An index write frees pages that a snapshot may still need, and the commit after it reuses them.
	// recycled is the number of index writes for which that has begun.
	snapshots   atomic.Int32
	indexWrites uint64
	recycled    atomic.Uint64
}

// makeRoom has the disk set n more bytes aside. Writing zeros, unlike fallocate, also spares later
// commits from syncing the file's metadata.
func (c *current) makeRoom(n int64) error {
	c.allocated = max(c.allocated, c.used)
	if !c.short && c.allocated >= c.used+n {
		return nil
	}
	c.short = true
	zeros := make([]byte, 4096)
	for c.allocated < c.used+n+roomStep {
		if _, err := c.file.WriteAt(zeros, c.allocated); err != nil {
			return err
		}
		c.allocated += int64(len(zeros))
	}
	c.short = false
	return nil
}

// begin starts to gather a commit.
func (c *current) begin() {
	clear(c.staged)
	clear(c.stored)
	c.staged, c.stored, c.buffer, c.stagedHead = c.staged[:0], c.stored[:0], c.buffer[:0], c.head
	if cap(c.buffer) > 4*roomStep {
		c.buffer = nil
	}
}

// stage chains a record to the next commit, if the state accepts it. After an error nothing has changed.
func (c *current) stage(state *logfile.State, record *gwv1.Record) error {
	record.Version, record.Seq = logfile.Version, c.stagedHead.Records+1
	if record.Seq > 1 {
		record.PrevHash = c.stagedHead.Hash[:]
	}
	buffer, err := proto.MarshalOptions{}.MarshalAppend(c.buffer, record)
	if err != nil {
		// One odd byte in a string must not cost the record.
		record.Event = logfile.ValidText(record).Event
		buffer, err = proto.MarshalOptions{}.MarshalAppend(c.buffer, record)
	}
	record.PrevHash = nil
	if err != nil {
		return err
	}
	stored := buffer[len(c.buffer):]
	if len(stored) > logfile.MaxRecord {
		return fmt.Errorf("it is larger than %d MiB", logfile.MaxRecord>>20)
	}
	if err := state.Apply(record); err != nil {
		return err
	}
	c.staged, c.stored, c.buffer = append(c.staged, record), append(c.stored, stored), buffer
	c.stagedHead.Records, c.stagedHead.Hash = record.Seq, sha256.Sum256(stored)
	return nil
}

// commit writes the staged records, and signs the new head in the same transaction.
func (c *current) commit() error {
	c.recycled.Store(c.indexWrites)
	err := c.update(func(tx *bolt.Tx) error {
		chain := tx.Bucket([]byte(logfile.RecordsBucket))
		chain.FillPercent = 1
		for i, record := range c.staged {
			if err := chain.Put(logfile.SeqKey(record.Seq), c.stored[i]); err != nil {
				return err
			}
		}
		if err := c.stagedHead.Sign(c.signer, c.now()); err != nil {
			return err
		}
		return tx.Bucket([]byte(logfile.HeadBucket)).Put([]byte(logfile.OnlyKey), []byte(c.stagedHead.Text))
	})
	if err == nil {
		c.head = c.stagedHead
	}
	return err
}

func (c *current) writeIndex(entries []logfile.Entry) error {
	c.recycled.Store(c.indexWrites)
	defer func() { c.indexWrites++ }()
	return c.write(entries)
}

// write changes entries in one transaction.
func (d *database) write(entries []logfile.Entry) error {
	slices.SortFunc(entries, func(a, b logfile.Entry) int { return cmp.Or(cmp.Compare(a.In, b.In), bytes.Compare(a.Key, b.Key)) })
	defer d.releaseMemory()
	return d.update(func(tx *bolt.Tx) (err error) {
		var b *bolt.Bucket
		for i, e := range entries {
			if i == 0 || e.In != entries[i-1].In {
				b = tx.Bucket([]byte(e.In))
				if e.In == logfile.BlocksBucket || e.In == logfile.SegmentsBucket || e.In == logfile.EndsBucket {
					b.FillPercent = 1
				}
			}
			if e.Value == nil {
				err = b.Delete(e.Key)
			} else if e.In != logfile.ActiveBucket || b.Get(e.Key) == nil {
				err = b.Put(e.Key, e.Value)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
