// Package segments builds the part of a file's index that leads queries to the actions of a run, a time or an ID.
// Nothing that the writer decides reads it, and verification builds it again.
package segments

import (
	"bytes"
	"cmp"
	"encoding/binary"

	"google.golang.org/protobuf/proto"

	"gw/audit/internal/boltread"
	"gw/audit/internal/store"
	gwv1 "gw/proto/gw/v1"
)

// The buckets of this index.
const (
	SegmentsBucket boltread.Bucket = "segments" // last seq → Segment
	BlocksBucket   boltread.Bucket = "blocks"   // a segment's last seq, run → the seqs of its action records there
	EndsBucket     boltread.Bucket = "ends"     // seq of a start → seq of its end, if in a later segment; with the seq of such a step → that seq
)

// maxRunID is where a run's name is cut in a key. Only a refusal can name a longer one.
const maxRunID = 255

// Buckets lists this index's buckets. New keys come at or near their ends.
var Buckets = []boltread.Bucket{SegmentsBucket, BlocksBucket, EndsBucket}

// BlockKey is a key of BlocksBucket.
func BlockKey(lastSeq uint64, runID string) []byte {
	return append(store.SeqKey(lastSeq), runID[:min(len(runID), maxRunID)]...)
}

// Tail indexes the records that the file's index does not cover yet.
type Tail struct {
	// Last is the last record, and Cuts the number of segments that wait to be written.
	Last    uint64
	Cuts    int
	segment *gwv1.Segment
	blocks  map[string]*block
	// entries are ready to be written: late ends, and the segments that have been cut off.
	entries []store.Entry
}

// block lists sequence numbers, each as a varint of its distance from the one before.
type block struct {
	last   uint64
	deltas []byte
}

// After returns the tail of an index that ends at a record.
func After(last uint64) Tail {
	return Tail{Last: last, segment: new(gwv1.Segment), blocks: map[string]*block{}}
}

// Length counts the records of the segment under way.
func (t *Tail) Length() uint64 {
	if t.segment.FirstSeq == 0 {
		return 0
	}
	return t.Last - t.segment.FirstSeq + 1
}

// Reach takes note of every record, after any Begin, Step or End for it.
func (t *Tail) Reach(seq uint64) {
	t.Last, t.segment.FirstSeq, t.segment.LastSeq = seq, cmp.Or(t.segment.FirstSeq, seq), seq
}

// Begin lists an action's start or refusal, which is stored or carried under seq.
func (t *Tail) Begin(seq uint64, first *gwv1.Record, attempt *gwv1.Attempt) {
	s := t.segment
	if s.MinActionId == nil {
		s.MinActionId, s.MinTime, s.MaxTime = attempt.ActionId, first.Time, first.Time
	}
	if bytes.Compare(attempt.ActionId, s.MinActionId) < 0 {
		s.MinActionId = attempt.ActionId
	}
	if bytes.Compare(attempt.ActionId, s.MaxActionId) > 0 {
		s.MaxActionId = attempt.ActionId
	}
	s.MinTime, s.MaxTime = min(s.MinTime, first.Time), max(s.MaxTime, first.Time)
	if first.GetActionRefused() != nil {
		s.Refusals++
	}
	t.list(attempt.RunId, seq)
}

// Step lists a step of an action.
func (t *Tail) Step(action *gwv1.RunningAction, seq uint64) {
	t.link(action, seq, append(store.SeqKey(action.Seq), store.SeqKey(seq)...))
}

// End lists the end of an action.
func (t *Tail) End(action *gwv1.RunningAction, seq uint64) {
	t.link(action, seq, store.SeqKey(action.Seq))
}

// link leads from an action's start to its step or end. key is the entry's, if the start is in an earlier segment.
func (t *Tail) link(action *gwv1.RunningAction, seq uint64, key []byte) {
	if action.Seq <= t.Last-t.Length() {
		t.entries = append(t.entries, store.Entry{In: EndsBucket, Key: key, Value: store.SeqKey(seq)})
	} else {
		t.list(action.RunId, seq)
	}
}

func (t *Tail) list(runID string, seq uint64) {
	runID = runID[:min(len(runID), maxRunID)]
	b := t.blocks[runID]
	if b == nil {
		b = new(block)
		t.blocks[runID] = b
	}
	b.deltas, b.last = binary.AppendUvarint(b.deltas, seq-b.last), seq
}

// Cut ends the segment under way.
func (t *Tail) Cut() {
	if t.Length() == 0 {
		return
	}
	segment, _ := proto.Marshal(t.segment) // It holds no string, so this cannot fail.
	t.entries = append(t.entries, store.Entry{In: SegmentsBucket, Key: store.SeqKey(t.Last), Value: segment})
	for runID, b := range t.blocks {
		t.entries = append(t.entries, store.Entry{In: BlocksBucket, Key: BlockKey(t.Last, runID), Value: b.deltas})
	}
	t.segment, t.blocks = new(gwv1.Segment), map[string]*block{}
	t.Cuts++
}

// Entries ends the segment under way, and returns all that waits to be written.
func (t *Tail) Entries() []store.Entry {
	t.Cut()
	return t.entries
}
