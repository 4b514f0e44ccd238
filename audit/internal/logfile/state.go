package logfile

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"gw/audit/internal/boltread"
	"gw/audit/internal/segments"
	gwv1 "gw/proto/gw/v1"
)

// ErrStartedAfterEnd is the breach that the log exists to rule out.
var ErrStartedAfterEnd = errors.New("an action starts after its run ended")

// State is what a file's records mean. The writer, readers and verification all build it with Apply,
// so the writer cannot store what verification would reject.
//
// It holds what is active, and what changed since the last segment. The rest is in the index. It knows nothing
// of a run that ended in an earlier file, until a record recalls it. Only Apply may change its fields.
type State struct {
	Runs     map[string]*run
	Running  map[uuid.UUID]*gwv1.RunningAction
	Requests map[string]*gwv1.UsedRequest // by RunKey; without an outcome while running
	Lockdown *gwv1.LockdownChanged
	// Active counts the runs that have not ended.
	Active int
	Tail   segments.Tail

	index  lookup
	tokens map[string]string
	// changed lists the runs that differ from the index, so that writing it costs nothing for the other active ones.
	changed []*run
	// opening is true from a rotated file's first record to the last one carried into it.
	opening bool
}

// lookup reads an index, and returns nil for a key that is not there.
type lookup func(in boltread.Bucket, key []byte) ([]byte, error)

type run struct {
	*gwv1.RunState
	changed bool
}

// NewState returns the state before a file's first record.
func NewState(index lookup) *State {
	return &State{
		index: index, Runs: map[string]*run{}, tokens: map[string]string{},
		Running: map[uuid.UUID]*gwv1.RunningAction{}, Requests: map[string]*gwv1.UsedRequest{}, Tail: segments.After(0),
	}
}

// Apply takes in the next record. After an error the state means what it did before.
func (s *State) Apply(record *gwv1.Record) error {
	var err error
	switch event := record.Event.(type) {
	case *gwv1.Record_ActionStarted:
		err = s.start(record)
	case *gwv1.Record_ActionStep:
		err = s.step(record.Seq, record, false)
	case *gwv1.Record_UsageReported:
		err = s.report(event.UsageReported, false)
	case *gwv1.Record_ActionEnded:
		err = s.end(record.Seq, event.ActionEnded)
	case *gwv1.Record_ActionRefused:
		err = s.refuse(record)
	case *gwv1.Record_RefusalsCounted:
		counted := event.RefusalsCounted
		err = s.countRefusals(counted.GetRunId(), counted.GetReason(), counted.GetCount(), false)
	case *gwv1.Record_RunCreated:
		err = s.create(event.RunCreated, record.Time)
	case *gwv1.Record_RunExtended:
		err = s.extend(record.Time, event.RunExtended)
	case *gwv1.Record_RunEnded:
		err = s.endRun(event.RunEnded)
	case *gwv1.Record_RunRecalled:
		if event.RunRecalled.GetEnded() == nil {
			return errors.New("it recalls a run that has not ended")
		}
		err = s.addRun(event.RunRecalled)
	case *gwv1.Record_LockdownChanged:
		s.Lockdown = event.LockdownChanged
	case *gwv1.Record_Carried:
		err = s.carry(record.Seq, event.Carried)
	case *gwv1.Record_LogOpened:
		if s.Tail.Last != 0 {
			err = errors.New("the file begins twice")
		}
	case nil:
		err = errors.New("it has no event")
	}
	if err != nil {
		return err
	}
	s.opening = record.GetCarried() != nil || record.GetLogOpened() != nil && record.Seq > 1
	s.Tail.Reach(record.Seq)
	return nil
}

func (s *State) start(record *gwv1.Record) error {
	id := AttemptOf(record).GetRunId()
	if err := s.mayAct(id, record.Time); err != nil {
		return err
	}
	if err := s.addRunning(record.Seq, record); err != nil {
		return err
	}
	return s.charge(id, 1, 0) // It cannot fail: mayAct found every ancestor active, and so in memory.
}

// step takes in an ActionStep that is stored under seq. A carried one was judged in its own file.
func (s *State) step(seq uint64, record *gwv1.Record, carried bool) error {
	id, _ := uuid.FromBytes(record.GetActionStep().GetActionId())
	action := s.Running[id]
	if action == nil {
		return fmt.Errorf("action %s takes a step, but it is not running", id)
	}
	if !carried && record.GetActionStep().GetReason() == gwv1.Reason_REASON_UNSPECIFIED {
		if err := s.mayAct(action.RunId, record.Time); err != nil {
			return fmt.Errorf("a step of action %s: %w", id, err)
		}
	}
	if len(action.Steps) <= MaxSteps {
		action.Steps = append(action.Steps, seq)
		s.Tail.Step(action, seq)
	}
	return nil
}

func (s *State) addRunning(seq uint64, first *gwv1.Record) error {
	attempt := first.GetActionStarted().GetAttempt()
	id, err := uuid.FromBytes(attempt.GetActionId())
	if err != nil {
		return errors.New("the action has no ID")
	}
	if s.Running[id] != nil {
		return fmt.Errorf("action %s starts twice", id)
	}
	if len(attempt.RequestId) > 0 {
		if err := s.useRequest(attempt.RunId, &gwv1.UsedRequest{RequestId: attempt.RequestId, ActionId: attempt.ActionId}); err != nil {
			return err
		}
	}
	s.Running[id] = &gwv1.RunningAction{Seq: seq, ActionId: attempt.ActionId, RunId: attempt.RunId, RequestId: attempt.RequestId}
	s.Tail.Begin(seq, first, attempt)
	return nil
}

func (s *State) useRequest(runID string, request *gwv1.UsedRequest) error {
	if len(request.GetRequestId()) > MaxRequestID {
		return fmt.Errorf("the request ID is longer than %d bytes", MaxRequestID)
	}
	earlier, err := s.Request(runID, request.GetRequestId())
	if err != nil {
		return err
	}
	if earlier != nil {
		return fmt.Errorf("run %q uses the request ID %q twice", runID, request.GetRequestId())
	}
	s.Requests[string(RunKey(runID, request.GetRequestId()))] = request
	return nil
}

func (s *State) end(seq uint64, ended *gwv1.ActionEnded) error {
	id, _ := uuid.FromBytes(ended.GetActionId())
	action := s.Running[id]
	if action == nil {
		return fmt.Errorf("action %s ends, but it is not running", id)
	}
	r, err := s.changeRun(action.RunId)
	if err != nil {
		return err
	}
	var count *uint64
	switch ended.GetOutcome() {
	case gwv1.Outcome_OUTCOME_OK:
		count = &r.Counts.Ok
	case gwv1.Outcome_OUTCOME_FAILED:
		count = &r.Counts.Failed
	case gwv1.Outcome_OUTCOME_CUT_OFF:
		count = &r.Counts.CutOff
	case gwv1.Outcome_OUTCOME_UNKNOWN:
		count = &r.Counts.Unknown
	default:
		return fmt.Errorf("action %s ends without an outcome", id)
	}
	if err := s.use(action, ended.Usage); err != nil {
		return err
	}
	*count++
	if ended.RemoteStop == gwv1.RemoteStop_REMOTE_STOP_UNCONFIRMED {
		r.Counts.UnconfirmedStops++
	}
	if len(action.RequestId) > 0 {
		s.Requests[string(RunKey(action.RunId, action.RequestId))] = &gwv1.UsedRequest{
			RequestId: action.RequestId, ActionId: action.ActionId, Outcome: ended.Outcome, Effect: ended.Effect,
		}
	}
	delete(s.Running, id)
	s.Tail.End(action, seq)
	return nil
}

func (s *State) refuse(record *gwv1.Record) error {
	attempt := AttemptOf(record)
	if len(attempt.GetActionId()) != len(uuid.Nil) {
		return errors.New("the action has no ID")
	}
	if err := s.countRefusals(attempt.RunId, record.GetActionRefused().Reason, 1, attempt.Quiet); err != nil {
		return err
	}
	s.Tail.Begin(record.Seq, record, attempt)
	return nil
}

func (s *State) countRefusals(runID string, reason gwv1.Reason, count uint64, quiet bool) error {
	if OfNoRun(reason) {
		return nil
	}
	r, err := s.findRun(runID)
	if r == nil {
		return err
	}
	s.change(r).Counts.Refused += count
	if IsLate(reason) {
		r.Counts.RefusedAfterEnd += count
	}
	if quiet {
		r.Counts.Quiet += count
	}
	if quiet && IsLate(reason) {
		r.Counts.QuietAfterEnd += count
	}
	return nil
}

func (s *State) addRun(added *gwv1.RunState) error {
	id, token := added.GetCreated().GetRunId(), added.GetCreated().GetTokenHash()
	if id == "" || len(id) > MaxRunID || len(token) > sha256.Size || added.Deadline == nil {
		return errors.New("the run lacks a valid ID, token hash or deadline")
	}
	earlier, err := s.findRun(id)
	if err != nil {
		return err
	}
	if earlier != nil {
		return fmt.Errorf("run %q is created a second time", id)
	}
	s.change(&run{RunState: copyRun(added)})
	if len(token) > 0 {
		s.tokens[string(token)] = id
	}
	if added.Ended == nil {
		s.Active++
	}
	return nil
}

func (s *State) extend(now int64, extended *gwv1.RunExtended) error {
	r, err := s.changeRun(extended.GetRunId())
	if err != nil {
		return err
	}
	if r.Ended != nil || now > r.Deadline.GetWall() {
		return fmt.Errorf("run %q is revived: it is extended after its end", extended.RunId)
	}
	r.Deadline = extended.Deadline
	return nil
}

func (s *State) endRun(ended *gwv1.RunEnded) error {
	r, err := s.changeRun(ended.GetRunId())
	switch {
	case err != nil:
		return err
	case r.Ended != nil:
		return fmt.Errorf("run %q ends twice", ended.RunId)
	case ended.Cause == gwv1.EndCause_END_CAUSE_UNSPECIFIED:
		return fmt.Errorf("run %q ends without a cause", ended.RunId)
	}
	r.Ended = ended
	s.Active--
	return nil
}

func (s *State) carry(seq uint64, carried *gwv1.Carried) error {
	if !s.opening {
		return errors.New("state is carried into the middle of a file")
	}
	switch item := carried.GetItem().(type) {
	case *gwv1.Carried_Run:
		return s.addRun(item.Run)
	case *gwv1.Carried_Running:
		return s.addRunning(seq, item.Running)
	case *gwv1.Carried_Step:
		return s.step(seq, item.Step, true)
	case *gwv1.Carried_Usage:
		return s.report(item.Usage, true)
	case *gwv1.Carried_Lockdown:
		s.Lockdown = item.Lockdown
	case *gwv1.Carried_Requests:
		for _, request := range item.Requests.GetRequests() {
			if err := s.useRequest(item.Requests.RunId, request); err != nil {
				return err
			}
		}
	default:
		return fmt.Errorf("it carries something unknown: %w", ErrNewerFormat)
	}
	return nil
}

func (s *State) knownRun(id string) (*run, error) {
	r, err := s.findRun(id)
	if r == nil && err == nil {
		err = fmt.Errorf("run %q was never created, or ended in an earlier file", id)
	}
	return r, err
}

func (s *State) changeRun(id string) (*run, error) {
	r, err := s.knownRun(id)
	if err == nil {
		s.change(r)
	}
	return r, err
}

// change returns the run, to be changed.
func (s *State) change(r *run) *run {
	if !r.changed {
		s.Runs[r.Created.RunId], r.changed, s.changed = r, true, append(s.changed, r)
	}
	return r
}

// findRun changes nothing, so readers may share it. It returns nil for an unknown run.
func (s *State) findRun(id string) (*run, error) {
	if r := s.Runs[id]; r != nil || id == "" {
		return r, nil
	}
	stored, err := s.index(RunsBucket, []byte(id))
	if stored == nil {
		return nil, err
	}
	found, err := DecodeRun(stored)
	if err != nil || found.Created.RunId != id {
		return nil, ErrIndexDamaged
	}
	return &run{RunState: found}, nil
}

// Request returns what used a request ID, or nil.
func (s *State) Request(runID string, requestID []byte) (*gwv1.UsedRequest, error) {
	key := RunKey(runID, requestID)
	if request := s.Requests[string(key)]; request != nil {
		return request, nil
	}
	stored, err := s.index(RequestsBucket, key)
	if stored == nil {
		return nil, err
	}
	return DecodeRequest(requestID, stored)
}

// DecodeRun reads a value of RunsBucket.
func DecodeRun(stored []byte) (*gwv1.RunState, error) {
	found := new(gwv1.RunState)
	if err := Unmarshal(stored, found); err != nil || found.Counts == nil || found.Created == nil {
		return nil, ErrIndexDamaged
	}
	return found, nil
}

// CopyOfRun returns nil for a run that the file does not know.
func (s *State) CopyOfRun(id string) (*gwv1.RunState, error) {
	found, err := s.findRun(id)
	if found == nil {
		return nil, err
	}
	return copyRun(found.RunState), nil
}

// RunOfToken returns the ID of the run whose token has this hash, or nothing.
func (s *State) RunOfToken(hash []byte) (string, error) {
	if id, recent := s.tokens[string(hash)]; recent {
		return id, nil
	}
	id, err := s.index(TokensBucket, hash)
	return string(id), err
}

// NewRuns counts the runs that the index does not know yet.
func (s *State) NewRuns() int { return len(s.tokens) }

// RecentRuns copies the runs that are active or newer than the index, in the order of their IDs.
func (s *State) RecentRuns() (recent []*gwv1.RunState) {
	for _, id := range slices.Sorted(maps.Keys(s.Runs)) {
		recent = append(recent, copyRun(s.Runs[id].RunState))
	}
	return recent
}

// copyRun shares the parts that never change in place.
func copyRun(r *gwv1.RunState) *gwv1.RunState {
	counts := new(gwv1.RunCounts)
	proto.Merge(counts, r.Counts)
	return &gwv1.RunState{Created: r.Created, CreatedAt: r.CreatedAt, Deadline: r.Deadline, Ended: r.Ended, Counts: counts}
}
