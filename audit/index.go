package audit

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	gwv1 "gw/proto/gw/v1"
)

type bucket string

// Only the first two buckets are signed, and only they change in the transaction that an action waits
// for. The others are the index: they describe the records up to the last segment.
const (
	recordsBucket  bucket = "records"  // seq → Record
	headBucket     bucket = "head"     // onlyKey → checkpoint
	segmentsBucket bucket = "segments" // last seq → Segment
	blocksBucket   bucket = "blocks"   // a segment's last seq, run → the seqs of its action records there
	endsBucket     bucket = "ends"     // seq of a start → seq of its end, if that is in a later segment
	requestsBucket bucket = "requests" // run, request ID → action ID, outcome, effect
	runsBucket     bucket = "runs"     // run → RunState
	activeBucket   bucket = "active"   // run → 1, until it ends
	tokensBucket   bucket = "tokens"   // token hash → run
	resumeBucket   bucket = "resume"   // onlyKey → Resume

	onlyKey      = "."
	maxRunID     = 255
	maxRequestID = 4096
)

var (
	// An entry of these is written once.
	growingBuckets = []bucket{segmentsBucket, blocksBucket, endsBucket, requestsBucket}
	// These hold one entry for a run, or one in all.
	stateBuckets = []bucket{runsBucket, activeBucket, tokensBucket, resumeBucket}

	errIndexDamaged = errors.New("the index is damaged")
)

// runKey sorts by run. Only a refusal can name a run so long that it is cut.
func runKey(runID string, rest []byte) []byte {
	runID = runID[:min(len(runID), maxRunID)]
	key := append(make([]byte, 0, 1+len(runID)+len(rest)), byte(len(runID)))
	return append(append(key, runID...), rest...)
}

func runOfKey(key string) string { return key[1 : 1+int(key[0])] }

func blockKey(lastSeq uint64, runID string) []byte {
	return append(seqKey(lastSeq), runID[:min(len(runID), maxRunID)]...)
}

func encodeRequest(request *gwv1.UsedRequest) []byte {
	return append(slices.Clip(request.ActionId), byte(request.Outcome), byte(request.Effect))
}

func decodeRequest(requestID, stored []byte) (*gwv1.UsedRequest, error) {
	if len(stored) != 18 {
		return nil, errIndexDamaged
	}
	return &gwv1.UsedRequest{RequestId: requestID, ActionId: stored[:16], Outcome: gwv1.Outcome(stored[16]), Effect: gwv1.Effect(stored[17])}, nil
}

// tail indexes the records that the file's index does not cover yet.
type tail struct {
	last    uint64
	segment *gwv1.Segment
	blocks  map[string]*block
	// entries are ready to be written: late ends, and the segments that have been cut off.
	entries []entry
	cuts    int
}

// block lists sequence numbers, each as a varint of its distance from the one before.
type block struct {
	last   uint64
	deltas []byte
}

func newTail() tail {
	return tail{segment: new(gwv1.Segment), blocks: map[string]*block{}}
}

func (t *tail) length() uint64 {
	if t.segment.FirstSeq == 0 {
		return 0
	}
	return t.last - t.segment.FirstSeq + 1
}

func (t *tail) reach(seq uint64) {
	t.last, t.segment.FirstSeq, t.segment.LastSeq = seq, cmp.Or(t.segment.FirstSeq, seq), seq
}

func (t *tail) begin(seq uint64, first *gwv1.Record) {
	attempt, s := attemptOf(first), t.segment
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

func (t *tail) end(seq uint64, action *gwv1.RunningAction) {
	if action.Seq <= t.last-t.length() {
		t.entries = append(t.entries, entry{endsBucket, seqKey(action.Seq), seqKey(seq)})
	} else {
		t.list(action.RunId, seq)
	}
}

func (t *tail) list(runID string, seq uint64) {
	runID = runID[:min(len(runID), maxRunID)]
	b := t.blocks[runID]
	if b == nil {
		b = new(block)
		t.blocks[runID] = b
	}
	b.deltas, b.last = binary.AppendUvarint(b.deltas, seq-b.last), seq
}

// cut ends the segment under way.
func (t *tail) cut() {
	if t.length() == 0 {
		return
	}
	t.entries = append(t.entries, entry{segmentsBucket, seqKey(t.last), encode(t.segment)})
	for runID, b := range t.blocks {
		t.entries = append(t.entries, entry{blocksBucket, blockKey(t.last, runID), b.deltas})
	}
	t.segment, t.blocks = new(gwv1.Segment), map[string]*block{}
	t.cuts++
}

// entry is a change to the index. A nil value deletes.
type entry struct {
	in         bucket
	key, value []byte
}

// segmentEntries returns the changes that bring the index up to the last record. They depend on the
// records alone, which is how verification rebuilds the index.
func (s *state) segmentEntries() []entry {
	resume := &gwv1.Resume{Seq: s.tail.last, Running: s.runningInOrder(), Lockdown: s.lockdown}
	s.tail.cut()
	entries := make([]entry, 0, len(s.tail.entries)+1+len(s.requests)+len(s.tokens)+2*len(s.runs))
	entries = append(append(entries, s.tail.entries...), entry{resumeBucket, []byte(onlyKey), encode(resume)})
	for key, request := range s.requests {
		if request.Outcome != gwv1.Outcome_OUTCOME_UNSPECIFIED {
			entries = append(entries, entry{requestsBucket, []byte(key), encodeRequest(request)})
		}
	}
	for token, id := range s.tokens {
		entries = append(entries, entry{tokensBucket, []byte(token), []byte(id)})
	}
	for id, r := range s.runs {
		if !r.changed {
			continue
		}
		var active []byte
		if r.Ended == nil {
			active = []byte{1}
		}
		entries = append(entries, entry{runsBucket, []byte(id), encode(r.RunState)}, entry{activeBucket, []byte(id), active})
	}
	return entries
}

// closeSegment forgets what the index now holds.
func (s *state) closeSegment() {
	for id, r := range s.runs {
		if r.changed = false; r.Ended != nil {
			delete(s.runs, id)
		}
	}
	maps.DeleteFunc(s.requests, func(_ string, request *gwv1.UsedRequest) bool {
		return request.Outcome != gwv1.Outcome_OUTCOME_UNSPECIFIED
	})
	clear(s.tokens)
	last := s.tail.last
	s.tail = newTail()
	s.tail.last = last
}

func (s *state) runningInOrder() []*gwv1.RunningAction {
	return slices.SortedFunc(maps.Values(s.running), func(a, b *gwv1.RunningAction) int { return cmp.Compare(a.Seq, b.Seq) })
}

// resume loads what was active at the last segment.
func (s *state) resume(t *tree) error {
	resume, err := t.resume()
	if err != nil {
		return err
	}
	s.tail.last, s.lockdown = resume.Seq, resume.Lockdown
	for _, action := range resume.Running {
		id, err := uuid.FromBytes(action.ActionId)
		if err != nil {
			return errIndexDamaged
		}
		s.running[id] = action
		if len(action.RequestId) > 0 {
			s.requests[string(runKey(action.RunId, action.RequestId))] = &gwv1.UsedRequest{RequestId: action.RequestId, ActionId: action.ActionId}
		}
	}
	return t.each(activeBucket, nil, func(id, _ []byte) error {
		stored, err := t.get(runsBucket, id)
		if err != nil {
			return err
		}
		found, err := decodeRun(stored)
		s.runs[string(id)] = &run{RunState: found}
		s.active++
		return err
	})
}

func (t *tree) resume() (*gwv1.Resume, error) {
	stored, err := t.get(resumeBucket, []byte(onlyKey))
	if err != nil {
		return nil, err
	}
	resume := new(gwv1.Resume)
	if proto.Unmarshal(stored, resume) != nil {
		return nil, errIndexDamaged
	}
	return resume, nil
}

func encode(message proto.Message) []byte {
	data, _ := proto.Marshal(message) // Fails only for text that is not UTF-8, which no stored record has.
	return data
}
