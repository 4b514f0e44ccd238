package logfile

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/google/uuid"

	"gw/audit/internal/boltread"
	"gw/audit/internal/segments"
	"gw/audit/internal/store"
	gwv1 "gw/proto/gw/v1"
)

// Only the first two buckets are signed, and only they change in the transaction that an action waits
// for. The others, with those of package segments, are the index: they describe the records up to the last segment.
const (
	RecordsBucket  boltread.Bucket = "records"  // seq → Record
	HeadBucket     boltread.Bucket = "head"     // OnlyKey → checkpoint
	RequestsBucket boltread.Bucket = "requests" // run, request ID → action ID, outcome, effect
	RunsBucket     boltread.Bucket = "runs"     // run → RunState
	ActiveBucket   boltread.Bucket = "active"   // run → 1, until it ends
	TokensBucket   boltread.Bucket = "tokens"   // token hash → run
	ChildrenBucket boltread.Bucket = "children" // run, child → 1
	ResumeBucket   boltread.Bucket = "resume"   // OnlyKey → Resume

	OnlyKey      = "."
	MaxRunID     = 255
	MaxRequestID = 4096
	// MaxSteps is how many steps of an action a query shows. The index holds one more, to tell that there are more.
	MaxSteps = 1000
)

var (
	// GrowingBuckets hold entries that are written once.
	GrowingBuckets = append(slices.Clone(segments.Buckets), RequestsBucket)
	// StateBuckets hold one entry for a run, or one in all.
	StateBuckets = []boltread.Bucket{RunsBucket, ActiveBucket, TokensBucket, ChildrenBucket, ResumeBucket}

	// ErrIndexDamaged means that the index contradicts itself or the records.
	ErrIndexDamaged = errors.New("the index is damaged")
)

// EachIndexed is Tree.Each for a bucket of the index. A file that began in format 1 has no ChildrenBucket until it needs one.
func EachIndexed(t *boltread.Tree, in boltread.Bucket, from []byte, visit func(key, value []byte) error) error {
	if err := t.Each(in, from, visit); in != ChildrenBucket || !errors.Is(err, boltread.ErrNoBucket) {
		return err
	}
	return nil
}

// RunKey sorts by run. Only a refusal can name a run so long that it is cut.
func RunKey(runID string, rest []byte) []byte {
	runID = runID[:min(len(runID), MaxRunID)]
	key := append(make([]byte, 0, 1+len(runID)+len(rest)), byte(len(runID)))
	return append(append(key, runID...), rest...)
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

// SegmentEntries returns the changes that bring the index up to the last record. They depend on the
// records alone, which is how verification rebuilds the index.
func (s *State) SegmentEntries() []store.Entry {
	resume := &gwv1.Resume{Seq: s.Tail.Last, Running: s.RunningInOrder(), Lockdown: s.Lockdown}
	entries := slices.Grow(slices.Clone(s.Tail.Entries()), 1+len(s.Requests)+len(s.tokens)+2*len(s.changed))
	put := func(in boltread.Bucket, key string, value []byte) {
		entries = append(entries, store.Entry{In: in, Key: []byte(key), Value: value})
	}
	put(ResumeBucket, OnlyKey, Encode(resume))
	for key, request := range s.Requests {
		if request.Outcome != gwv1.Outcome_OUTCOME_UNSPECIFIED {
			put(RequestsBucket, key, EncodeRequest(request))
		}
	}
	for token, id := range s.tokens {
		put(TokensBucket, token, []byte(id))
	}
	for _, r := range s.changed {
		id := r.Created.RunId
		var active []byte
		if r.Ended == nil {
			active = []byte{1}
		}
		put(RunsBucket, id, Encode(r.RunState))
		put(ActiveBucket, id, active)
		if parent := r.Created.Parent; parent != "" {
			put(ChildrenBucket, string(RunKey(parent, []byte(id))), []byte{1})
		}
	}
	return entries
}

// CloseSegment forgets what the index now holds.
func (s *State) CloseSegment() {
	for _, r := range s.changed {
		r.changed = false
		if r.Ended != nil {
			delete(s.Runs, r.Created.RunId)
		}
	}
	maps.DeleteFunc(s.Requests, func(_ string, request *gwv1.UsedRequest) bool {
		return request.Outcome != gwv1.Outcome_OUTCOME_UNSPECIFIED
	})
	clear(s.tokens)
	s.changed, s.Tail = nil, segments.After(s.Tail.Last)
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
