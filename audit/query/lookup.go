package query

import (
	"bytes"
	"context"
	"math"
	"time"

	"github.com/google/uuid"

	"gw/audit/internal/boltread"
	"gw/audit/internal/logfile"
	gwv1 "gw/proto/gw/v1"
)

// lookups bounds the descriptors that runs can hold by asking for their actions.
var lookups = make(chan struct{}, 8)

// Action returns an action, or nil if it is in none of the files in the log's folder.
func (l Live) Action(id uuid.UUID) (found *gwv1.LoggedAction, err error) {
	lookups <- struct{}{}
	defer func() { <-lookups }()
	find := func(c chain) error {
		return boltread.UnlessStop(c.actions(context.Background(), searchByID(id[:]), func(action *gwv1.LoggedAction) error {
			if !bytes.Equal(logfile.AttemptOf(action.First).GetActionId(), id[:]) {
				return nil
			}
			found = action
			return boltread.ErrStop
		}))
	}
	if err = l.read(math.MaxInt64, find); found == nil && err == nil {
		err = l.read(0, find)
	}
	return found, err
}

// Request returns the action that a run started with this key, or nil. If the action's file has been
// moved away, only its IDs, outcome and effect are known.
func (l Live) Request(runID string, requestID []byte) (*gwv1.LoggedAction, error) {
	used, err := l.log.UsedRequest(runID, requestID)
	if used == nil && err == nil {
		used, err = l.sealedRequest(runID, requestID)
	}
	if used == nil {
		return nil, err
	}
	id, _ := uuid.FromBytes(used.ActionId)
	// A sealed file that cannot be read is no worse than one that is gone.
	if action, err := l.Action(id); action.GetEnd().GetSeq() != 0 || used.Outcome == gwv1.Outcome_OUTCOME_UNSPECIFIED {
		return action, err
	}
	attempt := &gwv1.Attempt{ActionId: used.ActionId, RunId: runID, RequestId: requestID}
	ended, at := &gwv1.ActionEnded{ActionId: used.ActionId, Outcome: used.Outcome, Effect: used.Effect}, time.Unix(id.Time().UnixTime()).UnixNano()
	return &gwv1.LoggedAction{
		First: &gwv1.Record{Time: at, Event: &gwv1.Record_ActionStarted{ActionStarted: &gwv1.ActionStarted{Attempt: attempt}}},
		End:   &gwv1.Record{Time: at, Event: &gwv1.Record_ActionEnded{ActionEnded: ended}},
	}, nil
}

// sealedRequest is for ended runs: they can start nothing more, so their keys are not carried over.
func (l Live) sealedRequest(runID string, requestID []byte) (used *gwv1.UsedRequest, err error) {
	if run, err := l.log.Run(runID); run.GetEnded() == nil {
		return nil, err
	}
	lookups <- struct{}{}
	defer func() { <-lookups }()
	err = l.read(0, func(c chain) error {
		for _, f := range c {
			if used, err = logfile.NewState(f.Get).Request(runID, requestID); used != nil || err != nil {
				break
			}
		}
		return err
	})
	return used, err
}
