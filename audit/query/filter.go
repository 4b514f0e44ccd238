package query

import (
	"math"
	"slices"
	"time"

	"gw/audit/internal/logfile"
	gwv1 "gw/proto/gw/v1"
)

// filter decides which actions a request asks for.
type filter struct {
	*gwv1.ListActionsRequest
	since, until int64
	findRun      func(id string) (*gwv1.RunState, error)
	runs         map[string]*gwv1.RunState
}

func newFilter(request *gwv1.ListActionsRequest, findRun func(string) (*gwv1.RunState, error)) *filter {
	f := &filter{request, math.MinInt64, math.MaxInt64, findRun, map[string]*gwv1.RunState{}}
	// Sub saturates, where UnixNano would wrap around.
	if since := request.GetSince(); since != nil {
		f.since = int64(since.AsTime().Sub(time.Unix(0, 0)))
	}
	if until := request.GetUntil(); until != nil {
		f.until = int64(until.AsTime().Sub(time.Unix(0, 0)))
	}
	return f
}

func (f *filter) search() search {
	refusedOnly := f.GetAfterExpiry() || slices.Equal(f.GetOutcomes(), []gwv1.Outcome{gwv1.Outcome_OUTCOME_REFUSED})
	return search{runID: f.GetRunId(), skip: func(s *gwv1.Segment) bool {
		return s.MaxTime < f.since || s.MinTime >= f.until || refusedOnly && s.Refusals == 0
	}}
}

// pass hands an action on if it matches.
func (f *filter) pass(action *gwv1.LoggedAction, visit func(*gwv1.LoggedAction) error) error {
	first, attempt, reason := action.First, logfile.AttemptOf(action.First), action.First.GetActionRefused().GetReason()
	if first.Time < f.since || first.Time >= f.until ||
		f.GetRunId() != "" && attempt.GetRunId() != f.RunId ||
		f.GetService() != "" && string(attempt.GetService()) != f.Service ||
		f.GetSecret() != "" && first.GetActionStarted().GetSecret() != f.Secret ||
		len(f.GetOutcomes()) > 0 && !slices.Contains(f.Outcomes, Outcome(action)) ||
		f.GetAfterExpiry() && !IsLate(reason) {
		return nil
	}
	if len(f.GetLabels()) == 0 && !IsLate(reason) {
		return visit(action)
	}
	if logfile.OfNoRun(reason) {
		return nil
	}
	r := f.runs[attempt.GetRunId()]
	if r == nil || IsLate(reason) && r.Ended == nil {
		var err error
		if r, err = f.findRun(attempt.GetRunId()); err != nil {
			return err
		}
		if len(f.runs) >= 1<<14 {
			clear(f.runs)
		}
		f.runs[attempt.GetRunId()] = r
	}
	for name, want := range f.GetLabels() {
		if value, ok := r.GetCreated().GetLabels()[name]; !ok || value != want {
			return nil
		}
	}
	if IsLate(reason) {
		action.RunEndedAt = r.GetEnded().GetEndedAt()
	}
	return visit(action)
}
