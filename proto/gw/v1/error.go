package gwv1

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrorDomain marks the google.rpc.ErrorInfo of gw's errors.
const ErrorDomain = "gw"

// Error is why an action was refused, failed or was cut off. It is the same at every door.
type Error struct {
	Reason Reason
	// Message gives the cause and what to do next. It holds no secret.
	Message  string
	ActionID string
	// Sent is true once a byte may have left: the effect is "possible".
	Sent bool
	// First is the action that a duplicate_request repeats.
	FirstActionID string
	FirstOutcome  Outcome
}

// Errorf makes an Error for an action that has sent nothing.
func Errorf(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// ReasonOf is the reason of the Error that err wraps, or zero.
func ReasonOf(err error) Reason {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Reason
	}
	return Reason_REASON_UNSPECIFIED
}

func (e *Error) Error() string { return Word(e.Reason) + ": " + e.Message }

// Effect says whether the upstream may have acted.
func (e *Error) Effect() Effect {
	if e.Sent {
		return Effect_EFFECT_POSSIBLE
	}
	return Effect_EFFECT_NONE
}

// Code is the error's gRPC code. Clients retry UNAVAILABLE, so it is used only while nothing was sent.
func (e *Error) Code() codes.Code {
	switch e.Reason {
	case Reason_REASON_UNAUTHENTICATED:
		return codes.Unauthenticated
	case Reason_REASON_DUPLICATE_REQUEST:
		return codes.AlreadyExists
	case Reason_REASON_RATE_LIMITED, Reason_REASON_OVERLOADED:
		return codes.ResourceExhausted
	case Reason_REASON_RESPONSE_TOO_LARGE:
		return codes.OutOfRange
	case Reason_REASON_CANCELLED:
		return codes.Canceled
	case Reason_REASON_INTERNAL_ERROR:
		return codes.Internal
	case Reason_REASON_AUDIT_UNAVAILABLE, Reason_REASON_FLEET_UNREACHABLE, Reason_REASON_UPSTREAM_FAILED, Reason_REASON_SHUTTING_DOWN:
		if e.Sent {
			return codes.Unknown
		}
		return codes.Unavailable
	default:
		return codes.PermissionDenied
	}
}

// GRPCStatus is how the error crosses a socket.
func (e *Error) GRPCStatus() *status.Status {
	info := &errdetails.ErrorInfo{
		Domain:   ErrorDomain,
		Reason:   Word(e.Reason),
		Metadata: map[string]string{"action_id": e.ActionID, "effect": Word(e.Effect())},
	}
	if e.FirstActionID != "" {
		info.Metadata["first_action_id"] = e.FirstActionID
		info.Metadata["first_outcome"] = Word(e.FirstOutcome)
	}
	plain := status.New(e.Code(), strings.ToValidUTF8(e.Error(), "\uFFFD"))
	detailed, err := plain.WithDetails(info)
	if err != nil {
		return plain
	}
	return detailed
}
