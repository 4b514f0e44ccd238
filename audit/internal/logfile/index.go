package logfile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/google/uuid"

	"gw/audit/internal/boltread"
	gwv1 "gw/proto/gw/v1"
)

// Only the first two buckets are signed, and only they change in the transaction that an action waits
// for. The others are the index: they describe the records up to the last segment.
const (
	RecordsBucket  boltread.Bucket = "records"  // seq → Record
	HeadBucket     boltread.Bucket = "head"     // onlyKey → checkpoint
	SegmentsBucket boltread.Bucket = "segments" // last seq → Segment
	BlocksBucket   boltread.Bucket = "blocks"   // a segment's last seq, run → the seqs of its action records there
	EndsBucket     boltread.Bucket = "ends"     // seq of a start → seq of its end, if in a later segment; with the seq of such a step → that seq
	RequestsBucket boltread.Bucket = "requests" // run, request ID → action ID, outcome, effect
	RunsBucket     boltread.Bucket = "runs"     // run → RunState
	ActiveBucket   boltread.Bucket = "active"   // run → 1, until it ends
	TokensBucket   boltread.Bucket = "tokens"   // token hash → run
	ResumeBucket   boltread.Bucket = "resume"   // onlyKey → Resume

	OnlyKey      = "."
	MaxRunID     = 255
	MaxRequestID = 4096
	// MaxSteps is how many steps of an action a query shows. The index holds one more, to tell that there are more.
	MaxSteps = 1000
)

var (
	// GrowingBuckets hold entries that are written once.
	GrowingBuckets = []boltread.Bucket{SegmentsBucket, BlocksBucket, EndsBucket, RequestsBucket}
	// StateBuckets hold one entry for a run, or one in all.
	StateBuckets = []boltread.Bucket{RunsBucket, ActiveBucket, TokensBucket, ResumeBucket}

	// ErrIndexDamaged means that the index contradicts itself or the records.
	ErrIndexDamaged = errors.New("the index is damaged")
)

// RunKey sorts by run. Only a refusal can name a run so long that it is cut.
func RunKey(runID string, rest []byte) []byte {
	runID = runID[:min(len(runID), MaxRunID)]
	key := append(make([]byte, 0, 1+len(runID)+len(rest)), byte(len(runID)))
	return append(append(key, runID...), rest...)
}

// RunOfKey returns the run of a RunKey.
func RunOfKey(key string) string { return key[1 : 1+int(key[0])] }

// BlockKey is a key of BlocksBucket.
func BlockKey(lastSeq uint64, runID string) []byte {
	return append(SeqKey(lastSeq), runID[:min(len(runID), MaxRunID)]...)
}

// EncodeRequest returns a value of RequestsBucket.
func EncodeRequest(request *gwv1.UsedRequest) []byte {
	return append(slices.Clip(request.ActionId), byte(request.Outcome), byte(request.Effect))
}

// DecodeRequest is the inverse of EncodeRequest.
func DecodeRequest(requestID, stored []byte) (*gwv1.UsedRequest, error) {
	if len(stored) != 18 {
		return nil, ErrIndexDamaged
	}
	return &gwv1.UsedRequest{RequestId: requestID, ActionId: stored[:16], Outcome: gwv1.Outcome(stored[16]), Effect: gwv1.Effect(stored[17])}, nil
}

// Tail indexes the records that the file's index does not cover yet.
type tail struct {
	// Last is the last record, and Cuts the number of segments that wait to be written.
	Last    uint64
	Cuts    int
	segment *gwv1.Segment
	blocks  map[string]*block
	// entries are ready to be written: late ends, and the segments that have been cut off.
	entries []Entry
}

// block lists sequence numbers, each as a varint of its distance from the one before.
type block struct {
	last   uint64
	deltas []byte
}

func newTail() tail {
	return tail{segment: new(gwv1.Segment), blocks: map[string]*block{}}
}

// Length counts the records of the segment under way.
func (t *tail) Length() uint64 {
	if t.segment.FirstSeq == 0 {
		return 0
	}
	return t.Last - t.segment.FirstSeq + 1
}

func (t *tail) reach(seq uint64) {
	t.Last, t.segment.FirstSeq, t.segment.LastSeq = seq, cmp.Or(t.segment.FirstSeq, seq), seq
}

func (t *tail) begin(seq uint64, first *gwv1.Record) {
	attempt, s := AttemptOf(first), t.segment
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

// link leads from an action's start to its step or end. key is the entry's, if the start is in an earlier segment.
func (t *tail) link(action *gwv1.RunningAction, seq uint64, key []byte) {
	if action.Seq <= t.Last-t.Length() {
		t.entries = append(t.entries, Entry{EndsBucket, key, SeqKey(seq)})
	} else {
		t.list(action.RunId, seq)
	}
}

func (t *tail) list(runID string, seq uint64) {
	runID = runID[:min(len(runID), MaxRunID)]
	b := t.blocks[runID]
	if b == nil {
		b = new(block)
		t.blocks[runID] = b
	}
	b.deltas, b.last = binary.AppendUvarint(b.deltas, seq-b.last), seq
}

// Cut ends the segment under way.
func (t *tail) Cut() {
	if t.Length() == 0 {
		return
	}
	t.entries = append(t.entries, Entry{SegmentsBucket, SeqKey(t.Last), Encode(t.segment)})
	for runID, b := range t.blocks {
		t.entries = append(t.entries, Entry{BlocksBucket, BlockKey(t.Last, runID), b.deltas})
	}
	t.segment, t.blocks = new(gwv1.Segment), map[string]*block{}
	t.Cuts++
}

// Entry is a change to the index. A nil value deletes.
type Entry struct {
	In         boltread.Bucket
	Key, Value []byte
}

// SegmentEntries returns the changes that bring the index up to the last record. They depend on the
// records alone, which is how verification rebuilds the index.
func (s *State) SegmentEntries() []Entry {
	resume := &gwv1.Resume{Seq: s.Tail.Last, Running: s.RunningInOrder(), Lockdown: s.Lockdown}
	s.Tail.Cut()
	entries := make([]Entry, 0, len(s.Tail.entries)+1+len(s.Requests)+len(s.tokens)+2*len(s.Runs))
	entries = append(append(entries, s.Tail.entries...), Entry{ResumeBucket, []byte(OnlyKey), Encode(resume)})
	for key, request := range s.Requests {
		if request.Outcome != gwv1.Outcome_OUTCOME_UNSPECIFIED {
			entries = append(entries, Entry{RequestsBucket, []byte(key), EncodeRequest(request)})
		}
	}
	for token, id := range s.tokens {
		entries = append(entries, Entry{TokensBucket, []byte(token), []byte(id)})
	}
	for id, r := range s.Runs {
		if !r.changed {
			continue
		}
		var active []byte
		if r.Ended == nil {
			active = []byte{1}
		}
		entries = append(entries, Entry{RunsBucket, []byte(id), Encode(r.RunState)}, Entry{ActiveBucket, []byte(id), active})
	}
	return entries
}

// CloseSegment forgets what the index now holds.
func (s *State) CloseSegment() {
	for id, r := range s.Runs {
		r.changed = false
		if r.Ended != nil {
			delete(s.Runs, id)
		}
	}
	maps.DeleteFunc(s.Requests, func(_ string, request *gwv1.UsedRequest) bool {
		return request.Outcome != gwv1.Outcome_OUTCOME_UNSPECIFIED
	})
	clear(s.tokens)
	last := s.Tail.Last
	s.Tail = newTail()
	s.Tail.Last = last
}

// RunningInOrder lists the running actions by their starts.
func (s *State) RunningInOrder() []*gwv1.RunningAction {
	return slices.SortedFunc(maps.Values(s.Running), func(a, b *gwv1.RunningAction) int { return cmp.Compare(a.Seq, b.Seq) })
}

// Resume loads what was active at the last segment.
func (s *State) Resume(t *boltread.Tree) error {
	resume, err := ReadResume(t)
	if err != nil {
		return err
	}
	s.Tail.Last, s.Lockdown = resume.Seq, resume.Lockdown
	for _, action := range resume.Running {
		id, err := uuid.FromBytes(action.ActionId)
		if err != nil {
			return ErrIndexDamaged
		}
		s.Running[id] = action
		if len(action.RequestId) > 0 {
			s.Requests[string(RunKey(action.RunId, action.RequestId))] = &gwv1.UsedRequest{RequestId: action.RequestId, ActionId: action.ActionId}
		}
	}
	return t.Each(ActiveBucket, nil, func(id, _ []byte) error {
		stored, err := t.Get(RunsBucket, id)
		if err != nil {
			return err
		}
		found, err := DecodeRun(stored)
		s.Runs[string(id)] = &run{RunState: found}
		s.Active++
		return err
	})
}

// ReadResume returns what was active at the last segment.
func ReadResume(t *boltread.Tree) (*gwv1.Resume, error) {
	stored, err := t.Get(ResumeBucket, []byte(OnlyKey))
	if err != nil {
		return nil, err
	}
	resume := new(gwv1.Resume)
	if Unmarshal(stored, resume) != nil {
		return nil, ErrIndexDamaged
	}
	return resume, nil
}
