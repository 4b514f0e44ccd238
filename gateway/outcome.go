package gateway

import (
	"context"
	"errors"
	"time"

	"gw/channels"
	"gw/channels/printable"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

// maxMessage bounds an error's text, which travels in a header and may quote a caller's.
const maxMessage = 2000

// describe fills in the attempt's run and target from as much of the action as was understood.
func (a *action) describe(attempt *gwv1.Attempt, limit int) {
	if a.run != nil {
		attempt.RunId = a.run.ID()
	} else if id := a.call.Request.GetRunId(); runstate.ValidID(id) {
		attempt.RunId = a.g.clean(id)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.request == nil {
		attempt.Target = a.g.recordable(a.call.rawTarget(), limit)
		return
	}
	attempt.Target, attempt.Details = a.g.recordable(a.request.Logged(), limit), nil
	details := a.request.Details()
	for _, detail := range details[:min(len(details), maxLoggedDetails)] {
		attempt.Details = append(attempt.Details, a.g.recordable(detail, maxLoggedName))
	}
}

// pushed is the refs that the action asked to change, as the log keeps them.
func (a *action) pushed() (updates []*gwv1.RefUpdate) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, update := range a.request.Pushed {
		updates = append(updates, &gwv1.RefUpdate{
			Ref: a.g.recordable(string(update.GetRef()), maxLoggedRefusal), OldId: a.g.clean(update.GetOldId()), NewId: a.g.clean(update.GetNewId()),
		})
	}
	return updates
}

// explain turns an error into what the caller is told. An action that was cut off fails for that
// reason, whatever error the cut then caused.
func (a *action) explain(err error, otherwise gwv1.Reason) *gwv1.Error {
	if cause := context.Cause(a.ctx); cause != nil && gwv1.ReasonOf(err) != gwv1.Reason_REASON_INTERNAL_ERROR {
		if err = cause; gwv1.ReasonOf(cause) == 0 {
			err = errCancelled
		}
	}
	// A copy: one cause may be shared by a thousand actions.
	explained := *asError(err, otherwise)
	explained.ActionID, explained.Message = a.id.String(), string(a.g.recordable(explained.Message, maxMessage))
	return &explained
}

var (
	errCancelled = gwv1.Errorf(gwv1.Reason_REASON_CANCELLED, "the caller cancelled or disconnected")
	errPanicked  = gwv1.Errorf(gwv1.Reason_REASON_INTERNAL_ERROR, "a fault in gw ended this call; the daemon's log has the details")
)

func asError(err error, otherwise gwv1.Reason) *gwv1.Error {
	if known, ok := errors.AsType[*gwv1.Error](err); ok {
		return known
	}
	return gwv1.Errorf(otherwise, "%v", err)
}

// outcomeOf tells an action that went wrong from one that gw stopped.
func outcomeOf(reason gwv1.Reason) gwv1.Outcome {
	switch reason {
	case gwv1.Reason_REASON_UPSTREAM_FAILED, gwv1.Reason_REASON_RESPONSE_TOO_LARGE, gwv1.Reason_REASON_SECRET_MISSING,
		gwv1.Reason_REASON_INVALID_ACTION, gwv1.Reason_REASON_INTERNAL_ERROR:
		return gwv1.Outcome_OUTCOME_FAILED
	default:
		return gwv1.Outcome_OUTCOME_CUT_OFF
	}
}

func (a *action) cutAfter(timeout time.Duration) *time.Timer {
	return time.AfterFunc(timeout, func() {
		a.cut(gwv1.Errorf(gwv1.Reason_REASON_UPSTREAM_FAILED, "no whole result came within the timeout of %s; give a longer one", timeout))
	})
}

// whenCut calls f if the action is cut off. Once stop has returned, f is not running and will not be.
func (a *action) whenCut(f func()) (stop func()) {
	done := make(chan struct{})
	cancel := context.AfterFunc(a.ctx, func() {
		defer close(done)
		f()
	})
	return func() {
		if !cancel() {
			<-done
		}
	}
}

// response is the end of a result. The door has been given its head and output.
func (a *action) response(result channels.Result, endedAt int64) *gwv1.ExecuteResponse {
	response := &gwv1.ExecuteResponse{ActionId: a.id.String(), StartedAt: gwv1.Timestamp(a.startedAt), EndedAt: gwv1.Timestamp(endedAt)}
	switch a.attempt.GetChannel() {
	case gwv1.Channel_CHANNEL_HTTP:
		response.Result = &gwv1.ExecuteResponse_Http{Http: &gwv1.HttpResponse{Status: *result.Status, Trailers: result.Trailers}}
	case gwv1.Channel_CHANNEL_SSH:
		response.Result = &gwv1.ExecuteResponse_Ssh{Ssh: &gwv1.SshResult{ExitCode: result.Status, Signal: printable.UTF8([]byte(result.Signal))}}
	}
	return response
}

func (g *Gateway) logWritable() error {
	if err := g.log.Err(); err != nil {
		return runstate.Unrecordable(err)
	}
	return nil
}

func invalid(format string, args ...any) *gwv1.Error {
	return gwv1.Errorf(gwv1.Reason_REASON_INVALID_ACTION, format, args...)
}

func unknownRun(id string) *gwv1.Error {
	if id == "" {
		return gwv1.Errorf(gwv1.Reason_REASON_UNKNOWN_RUN, "no run is named; set run_id")
	}
	if !runstate.ValidID(id) {
		return gwv1.Errorf(gwv1.Reason_REASON_UNKNOWN_RUN, "that is not a run's ID; `gw runs list` shows the runs")
	}
	return gwv1.Errorf(gwv1.Reason_REASON_UNKNOWN_RUN, "there is no run %s; `gw runs list` shows the runs, and `gw runs create` makes one", id)
}
