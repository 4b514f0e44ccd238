package audit

import (
	"crypto/sha256"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/mod/sumdb/note"
	"google.golang.org/protobuf/proto"

	"gw/audit/internal/logfile"
	"gw/audit/internal/store"
	"gw/audit/internal/validtext"
	gwv1 "gw/proto/gw/v1"
)

// maxKeptBuffer bounds the memory that one large commit leaves behind.
const maxKeptBuffer = 1 << 20

// current is the file that is being written. Other goroutines may only read it.
type current struct {
	*store.DB
	signer note.Signer
	now    func() time.Time
	first  uint64
	head   Checkpoint

	// staged is the records of the next commit, encoded in buffer, and stagedHead the head after them.
	staged     []*gwv1.Record
	stored     [][]byte
	buffer     []byte
	stagedHead Checkpoint
}

// begin starts to gather a commit.
func (c *current) begin() {
	clear(c.staged)
	clear(c.stored)
	c.staged, c.stored, c.buffer, c.stagedHead = c.staged[:0], c.stored[:0], c.buffer[:0], c.head
	if cap(c.buffer) > maxKeptBuffer {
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
		record.Event = validtext.Copy(record).Event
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
	err := c.Update(func(tx *bolt.Tx) error {
		chain := tx.Bucket([]byte(logfile.RecordsBucket))
		chain.FillPercent = 1
		for i, record := range c.staged {
			if err := chain.Put(store.SeqKey(record.Seq), c.stored[i]); err != nil {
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
