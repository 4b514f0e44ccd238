// Package protocol says what gw needs of a protocol besides the path's own seam, action.Operation.
// Each protocol's adapter is a folder below this one, and package all lists them.
package protocol

import (
	"gw/channels"
	"gw/gateway/internal/action"
	gwv1 "gw/proto/gw/v1"
)

// Protocol is one adapter.
type Protocol interface {
	Channel() gwv1.Channel
	// Request reads an action of the gRPC API. It returns nil for another protocol's.
	Request(*gwv1.Action) Request
}

// Request is an operation that came through the gRPC API.
type Request interface {
	action.Operation
	// Input is the body or stdin inside the request.
	Input() []byte
	// Follows says what may follow the request in a stream. sized is true if the caller gave a size.
	Follows(sized bool) Follows
	// Respond sets the response's result. The output is empty if it was streamed.
	Respond(response *gwv1.ExecuteResponse, result channels.Result, output Output)
}

// Follows is the kind of input that comes after a request in a stream.
type Follows int

const (
	// Nothing follows, so the caller need not close its side.
	Nothing Follows = iota
	// Body is input that the caller sends without waiting for an answer.
	Body
	// Dialogue is input that may depend on the output.
	Dialogue
)

// Output is what an action gave its caller.
type Output struct {
	Headers      []*gwv1.Header
	Body, Stderr []byte
}
