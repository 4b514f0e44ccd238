package action

import (
	"context"
	"errors"
	"time"

	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

// maxMessage bounds an error's text, which travels in a header and may quote a caller's.
const maxMessage = 2000

var (
	// ErrCancelled is the error of an action whose caller left.
	ErrCancelled = gwv1.Errorf(gwv1.Reason_REASON_CANCELLED, "the caller cancelled or disconnected")
	// ErrPanicked is the error of a call that panicked.
	ErrPanicked = gwv1.Errorf(gwv1.Reason_REASON_INTERNAL_ERROR, "a fault in gw ended this call; the daemon's log has the details")
	// ErrStopping is the error of a call that the daemon's stop refuses or cuts off.
	ErrStopping = gwv1.Errorf(gwv1.Reason_REASON_SHUTTING_DOWN, "the gateway is stopping; the run goes on once it is back")
)

// explain turns an error into what the caller is told. An action that was cut off fails with the
// reason for the cut, whatever error the cut then caused.
func (a *action) explain(err error, otherwise gwv1.Reason) *gwv1.Error {
	switch cause := context.Cause(a.ctx); {
	case cause == nil, gwv1.ReasonOf(err) == gwv1.Reason_REASON_INTERNAL_ERROR:
	case gwv1.ReasonOf(cause) == 0:
		err = ErrCancelled
	default:
		err = cause
	}
	// Copy it, because a thousand actions may share one cause.
	explained := *AsError(err, otherwise)
	explained.ActionID, explained.Message = a.id.String(), string(a.path.Recordable(explained.Message, maxMessage))
	return &explained
}

// AsError returns the *gwv1.Error that err wraps, or else makes one with the given reason.
func AsError(err error, otherwise gwv1.Reason) *gwv1.Error {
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

// Invalid is the refusal of a malformed action.
func Invalid(format string, args ...any) *gwv1.Error {
	return gwv1.Errorf(gwv1.Reason_REASON_INVALID_ACTION, format, args...)
}

func timedOut(timeout time.Duration) *gwv1.Error {
	return gwv1.Errorf(gwv1.Reason_REASON_UPSTREAM_FAILED, "no whole result came within the timeout of %s; give a longer one", timeout)
}

func unknownToken(string) *gwv1.Error {
	return gwv1.Errorf(gwv1.Reason_REASON_UNAUTHENTICATED, "this gateway issued no such token; use the one that `gw runs create` printed")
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
