// Package channels holds what the ways of performing one action have in common.
// A channel knows nothing of runs, policy or the log.
package channels

import (
	"errors"
	"io"
	"strings"
	"time"

	"gw/channels/buffers"
	gwv1 "gw/proto/gw/v1"
)

// ChunkSize is the largest piece in which a transfer is passed on.
const ChunkSize = 256 << 10

// Buffers hold bytes that have not been redacted. None of them is handed to a door.
var Buffers buffers.Pool

// IsEvents reports whether a Content-Type is that of server-sent events, none of which may wait for the next.
func IsEvents(contentType string) bool {
	return strings.HasPrefix(strings.ToLower(contentType), "text/event-stream")
}

// Secrets maps the names that a service's configuration mentions to their values.
type Secrets map[string][]byte

// Streams are an action's input and output. A channel writes only redacted bytes, and writes none
// after it has returned. When the action's context ends, a blocked Read or Write returns an error.
// Read and Write must not keep the slice that they are given: it may be one of Buffers.
type Streams struct {
	// Input is the body or stdin, or nil for none. A Read may still be blocked when the channel returns.
	Input io.Reader
	// InputSize is Input's length, or -1 if that is not known.
	InputSize int64
	// Rewind is set if all of Input is in memory, and makes it start again.
	Rewind func()
	// Head receives an HTTP reply's status and headers, before any Output.
	Head   func(*gwv1.HttpResponse) error
	Output io.Writer
	// Stderr may be written while Output is.
	Stderr io.Writer
	// Verbatim asks for a reply as its server sent it, with its length and encoding, where it holds no secret.
	Verbatim bool
	// Narrow asks for small buffers and windows, at some cost in speed: the run has many actions in flight.
	Narrow bool
	// Reserve, if set, is called before memory beyond the usual buffers is taken. It may wait.
	Reserve func(bytes int) error
}

// InputChunk is the size of the pieces in which Input is read.
func (s *Streams) InputChunk() int {
	if s.Narrow {
		return 32 << 10
	}
	return ChunkSize
}

// Control ties an action to its run.
type Control interface {
	// Check is called before every attempt. An error ends the action, and is returned wrapped or as it is.
	Check() error
	// Deadline is when the run ends by itself, and a channel that is closed when that changes.
	Deadline() (time.Time, <-chan struct{})
	// Contain runs f. If f panics, Contain ends the action's context and returns. An action's timers and
	// callbacks go through it, also those that fire after the action. See Guard for other work.
	Contain(f func())
	// Go runs Contain(f) in a new goroutine. Whoever waits for f must also wait for the action's context.
	Go(f func())
}

// Result is what a channel knows of an action. It is meaningful beside an error too.
type Result struct {
	// Sent is true once a byte of the action may have left.
	Sent     bool
	Attempts uint32
	// Status is the HTTP status or the exit code, if one came back.
	Status     *int32
	Trailers   []*gwv1.Header
	Signal     string
	RemoteStop gwv1.RemoteStop
	// GRPCStatus is set for a gRPC call that came to its end.
	GRPCStatus *uint32
	// Concealed counts the values in the reply that were replaced with stand-ins.
	Concealed uint32
	SQL       *gwv1.SqlOutcome
}

// ErrReplaced ends an action that would make another attempt on a closed service, whose address,
// credential or trusted keys may no longer be the configured ones.
var ErrReplaced = errors.New("the service's configuration or secret changed before the action's next attempt; try again")

// KeyError is a fault in one key of a service's configuration, so that its line can be named.
type KeyError struct {
	Key string
	Err error
}

func (e *KeyError) Error() string { return e.Key + ": " + e.Err.Error() }
func (e *KeyError) Unwrap() error { return e.Err }
