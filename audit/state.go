package audit

import (
	"errors"
	"fmt"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	gwv1 "gw/proto/gw/v1"
)

// errStartedAfterEnd is the breach that the log exists to rule out.
var errStartedAfterEnd = errors.New("an action starts after its run ended")

// state is what a file's records mean. The writer, readers and verification all build it with apply,
// so the writer cannot store what verification would reject.
//
// It holds what is active, and what changed since the last segment. The rest is in the index.
type state struct {
	index    lookup
	runs     map[string]*run
	tokens   map[string]string
	running  map[uuid.UUID]*gwv1.RunningAction
	requests map[string]*gwv1.UsedRequest // by runKey; without an outcome while running
	lockdown *gwv1.LockdownChanged
	active   int
	// opening is true from a rotated file's first record to the last one carried into it.
	opening bool
	tail    tail
}

// lookup reads an index, and returns nil for a key that is not there.
type lookup func(in bucket, key []byte) ([]byte, error)

type run struct {
	*gwv1.RunState
	changed bool
}

func newState(index lookup) *state {
	return &state{
		index: index, runs: map[string]*run{}, tokens: map[string]string{},
		running: map[uuid.UUID]*gwv1.RunningAction{}, requests: map[string]*gwv1.UsedRequest{}, tail: newTail(),
	}
}

// apply takes in the next record. After an error the state means what it did before.
func (s *state) apply(record *gwv1.Record) error {
	var err error
	switch event := record.Event.(type) {
	case *gwv1.Record_ActionStarted:
		err = s.start(record)
	case *gwv1.Record_ActionEnded:
		err = s.end(record.Seq, event.ActionEnded)
	case *gwv1.Record_ActionRefused:
		err = s.refuse(record)
	case *gwv1.Record_RefusalsCounted:
		counted := event.RefusalsCounted
		err = s.countRefusals(counted.GetRunId(), counted.GetReason(), counted.GetCount())
	case *gwv1.Record_RunCreated:
		err = s.addRun(&gwv1.RunState{Created: event.RunCreated, CreatedAt: record.Time, Deadline: event.RunCreated.GetDeadline()})
	case *gwv1.Record_RunExtended:
		err = s.extend(record.Time, event.RunExtended)
	case *gwv1.Record_RunEnded:
		err = s.endRun(event.RunEnded)
	case *gwv1.Record_LockdownChanged:
		s.lockdown = event.LockdownChanged
	case *gwv1.Record_Carried:
		err = s.carry(record.Seq, event.Carried)
	case *gwv1.Record_LogOpened:
		if s.tail.last != 0 {
			err = errors.New("the file begins twice")
		}
	case nil:
		err = errors.New("it has no event")
	}
	if err != nil {
		return err
	}
	s.opening = record.GetCarried() != nil || record.GetLogOpened() != nil && record.Seq > 1
	s.tail.reach(record.Seq)
	return nil
}

func (s *state) start(record *gwv1.Record) error {
	attempt := attemptOf(record)
	r, err := s.changeRun(attempt.GetRunId())
	switch {
	case err != nil:
		return err
	case r.Ended != nil:
		return fmt.Errorf("%w: run %q", errStartedAfterEnd, attempt.RunId)
	case record.Time > r.Deadline.GetWall():
		return fmt.Errorf("%w: the deadline of run %q had passed", errStartedAfterEnd, attempt.RunId)
	}
	if err := s.addRunning(record.Seq, record); err != nil {
		return err
	}
	r.Counts.Started++
	return nil
}

func (s *state) addRunning(seq uint64, first *gwv1.Record) error {
	attempt := first.GetActionStarted().GetAttempt()
	id, err := uuid.FromBytes(attempt.GetActionId())
	if err != nil {
		return errors.New("the action has no ID")
	}
	if s.running[id] != nil {
		return fmt.Errorf("action %s starts twice", id)
	}
	if len(attempt.RequestId) > 0 {
		if err := s.useRequest(attempt.RunId, &gwv1.UsedRequest{RequestId: attempt.RequestId, ActionId: attempt.ActionId}); err != nil {
			return err
		}
	}
	s.running[id] = &gwv1.RunningAction{Seq: seq, ActionId: attempt.ActionId, RunId: attempt.RunId, RequestId: attempt.RequestId}
	s.tail.begin(seq, first)
	return nil
}

func (s *state) useRequest(runID string, request *gwv1.UsedRequest) error {
	if len(request.GetRequestId()) > maxRequestID {
		return fmt.Errorf("the request ID is longer than %d bytes", maxRequestID)
	}
	earlier, err := s.request(runID, request.GetRequestId())
	if err != nil {
		return err
	}
	if earlier != nil {
		return fmt.Errorf("run %q uses the request ID %q twice", runID, request.GetRequestId())
	}
	s.requests[string(runKey(runID, request.GetRequestId()))] = request
	return nil
}

func (s *state) end(seq uint64, ended *gwv1.ActionEnded) error {
	id, _ := uuid.FromBytes(ended.GetActionId())
	action := s.running[id]
	if action == nil {
		return fmt.Errorf("action %s ends, but it is not running", id)
	}
	r, err := s.changeRun(action.RunId)
	if err != nil {
		return err
	}
	switch ended.GetOutcome() {
	case gwv1.Outcome_OUTCOME_OK:
		r.Counts.Ok++
	case gwv1.Outcome_OUTCOME_FAILED:
		r.Counts.Failed++
	case gwv1.Outcome_OUTCOME_CUT_OFF:
		r.Counts.CutOff++
	case gwv1.Outcome_OUTCOME_UNKNOWN:
		r.Counts.Unknown++
	default:
		return fmt.Errorf("action %s ends without an outcome", id)
	}
	if ended.RemoteStop == gwv1.RemoteStop_REMOTE_STOP_UNCONFIRMED {
		r.Counts.UnconfirmedStops++
	}
	if len(action.RequestId) > 0 {
		s.requests[string(runKey(action.RunId, action.RequestId))] = &gwv1.UsedRequest{
			RequestId: action.RequestId, ActionId: action.ActionId, Outcome: ended.Outcome, Effect: ended.Effect,
		}
	}
	delete(s.running, id)
	s.tail.end(seq, action)
	return nil
}

func (s *state) refuse(record *gwv1.Record) error {
	attempt := attemptOf(record)
	if len(attempt.GetActionId()) != len(uuid.Nil) {
		return errors.New("the action has no ID")
	}
	if err := s.countRefusals(attempt.RunId, record.GetActionRefused().Reason, 1); err != nil {
		return err
	}
	s.tail.begin(record.Seq, record)
	return nil
}

func (s *state) countRefusals(runID string, reason gwv1.Reason, count uint64) error {
	if ofNoRun(reason) {
		return nil
	}
	r, err := s.findRun(runID)
	if r == nil {
		return err
	}
	s.runs[runID], r.changed = r, true
	r.Counts.Refused += count
	if IsLate(reason) {
		r.Counts.RefusedAfterEnd += count
	}
	return nil
}

func (s *state) addRun(added *gwv1.RunState) error {
	id, token := added.GetCreated().GetRunId(), added.GetCreated().GetTokenHash()
	if id == "" || len(id) > maxRunID || len(token) > len(hash{}) || added.Deadline == nil {
		return errors.New("the run lacks a valid ID, token hash or deadline")
	}
	earlier, err := s.findRun(id)
	if err != nil {
		return err
	}
	if earlier != nil {
		return fmt.Errorf("run %q is created a second time", id)
	}
	s.runs[id] = &run{RunState: copyRun(added), changed: true}
	if len(token) > 0 {
		s.tokens[string(token)] = id
	}
	if added.Ended == nil {
		s.active++
	}
	return nil
}

func (s *state) extend(now int64, extended *gwv1.RunExtended) error {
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

func (s *state) endRun(ended *gwv1.RunEnded) error {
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
	s.active--
	return nil
}

func (s *state) carry(seq uint64, carried *gwv1.Carried) error {
	if !s.opening {
		return errors.New("state is carried into the middle of a file")
	}
	switch item := carried.GetItem().(type) {
	case *gwv1.Carried_Run:
		return s.addRun(item.Run)
	case *gwv1.Carried_Running:
		return s.addRunning(seq, item.Running)
	case *gwv1.Carried_Lockdown:
		s.lockdown = item.Lockdown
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

func (s *state) changeRun(id string) (*run, error) {
	r, err := s.findRun(id)
	if err != nil {
		return nil, err
	}
	if r == nil {
		return nil, fmt.Errorf("run %q was never created", id)
	}
	if !r.changed {
		s.runs[id], r.changed = r, true
	}
	return r, nil
}

// findRun changes nothing, so readers may share it. It returns nil for an unknown run.
func (s *state) findRun(id string) (*run, error) {
	if r := s.runs[id]; r != nil || id == "" {
		return r, nil
	}
	stored, err := s.index(runsBucket, []byte(id))
	if stored == nil {
		return nil, err
	}
	found, err := decodeRun(stored)
	if err != nil {
		return nil, err
	}
	return &run{RunState: found}, nil
}

func (s *state) request(runID string, requestID []byte) (*gwv1.UsedRequest, error) {
	key := runKey(runID, requestID)
	if request := s.requests[string(key)]; request != nil {
		return request, nil
	}
	stored, err := s.index(requestsBucket, key)
	if stored == nil {
		return nil, err
	}
	return decodeRequest(requestID, stored)
}

func decodeRun(stored []byte) (*gwv1.RunState, error) {
	found := new(gwv1.RunState)
	if err := proto.Unmarshal(stored, found); err != nil || found.Counts == nil || found.Created == nil {
		return nil, errIndexDamaged
	}
	return found, nil
}

// copyRun shares the parts that never change in place.
func copyRun(r *gwv1.RunState) *gwv1.RunState {
	counts := new(gwv1.RunCounts)
	addCounts(counts, r.Counts)
	return &gwv1.RunState{Created: r.Created, CreatedAt: r.CreatedAt, Deadline: r.Deadline, Ended: r.Ended, Counts: counts}
}

func addCounts(sum, more *gwv1.RunCounts) {
	sum.Started += more.GetStarted()
	sum.Ok += more.GetOk()
	sum.Failed += more.GetFailed()
	sum.CutOff += more.GetCutOff()
	sum.Unknown += more.GetUnknown()
	sum.Refused += more.GetRefused()
	sum.RefusedAfterEnd += more.GetRefusedAfterEnd()
	sum.UnconfirmedStops += more.GetUnconfirmedStops()
}
