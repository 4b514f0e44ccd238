package rpc

import (
	"context"
	"encoding/binary"
	"errors"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"gw/gateway/internal/action"
	"gw/gateway/internal/quota"
	"gw/gateway/internal/wire"
	gwv1 "gw/proto/gw/v1"
)

const (
	// callMemory covers a call's goroutine, its metadata and its window.
	callMemory = 32<<10 + wire.RequestWindow
	// requestCopies counts a message as it is received, as it is decoded, and in its channel.
	requestCopies = 3
)

// transportStream is the stream beneath a grpc.ServerStream. RecvMsg takes in a message of any size at
// once; here its size can be read first, while the caller is still held to its window.
type transportStream interface {
	grpc.ServerTransportStream
	// ReadMessageHeader fills a buffer of any size with the stream's next bytes, and opens the window for them.
	ReadMessageHeader([]byte) error
}

// charged is a call that pays for each message before it is received, and until it has been sent.
type charged struct {
	grpc.ServerStream
	door      *door
	ctx       context.Context
	transport transportStream
	who       action.Identity
	claim     *quota.Claim

	// holders counts the handler, and the messages that wait in gRPC.
	holders atomic.Int32

	// These belong to whoever receives. largest is the largest message after the first.
	header   [5]byte
	received bool
	largest  int64
}

type chargedKey struct{}

func chargedOf(ctx context.Context) *charged { return ctx.Value(chargedKey{}).(*charged) }

// charge begins a call. After a nil error, the caller must call leave.
func (d *door) charge(stream grpc.ServerStream) (*charged, error) {
	ctx := stream.Context()
	c := &charged{ServerStream: stream, door: d, who: d.identify(ctx), transport: grpc.ServerTransportStreamFromContext(ctx).(transportStream)}
	c.ctx = context.WithValue(ctx, chargedKey{}, c)
	c.holders.Store(1)
	conn := connOf(ctx)
	conn.unanswered.Add(1)
	var refusal *gwv1.Error
	c.claim, refusal = conn.Begin(d.Path.Payer(c.who), callMemory)
	if refusal != nil {
		return nil, c.refuse(refusal)
	}
	return c, nil
}

// refuse has the path record the refusal of an action whose first message was not read. That also gives
// an ended run, or a caller without a token, its own reason instead.
func (c *charged) refuse(refusal *gwv1.Error) error {
	switch c.transport.Method() {
	case gwv1.GatewayService_Execute_FullMethodName, gwv1.GatewayService_ExecuteStream_FullMethodName:
		if !c.who.Admin && !c.received {
			connOf(c.ctx).Refuse(func() { _, refusal = c.door.Path.Execute(c.ctx, &action.Call{Identity: c.who, Objection: refusal}) })
		}
	}
	return refusal
}

func (c *charged) leave() {
	if c.holders.Add(-1) == 0 {
		c.claim.Release()
	}
}

func (c *charged) Context() context.Context { return c.ctx }

func (c *charged) RecvMsg(message any) error {
	if err := c.transport.ReadMessageHeader(c.header[:]); err != nil {
		return err
	}
	size := int64(binary.BigEndian.Uint32(c.header[1:]))
	if c.header[0] != 0 {
		return status.Error(codes.Internal, "the message is compressed; send it plain")
	}
	if size > maxRequestMessage {
		return c.refuse(action.Invalid("the limit is %d MiB for one message; send larger input in pieces, with ExecuteStream", maxRequestMessage>>20))
	}
	if err := c.makeRoom(size); err != nil {
		return err
	}
	c.received = true
	err := wire.Receive(message, int(size), c.transport.ReadMessageHeader)
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	// Not wrapped: an EOF inside a message must not pass for the end of the input.
	return status.Errorf(codes.Internal, "the message is cut short or cannot be decoded: %v", err)
}

// makeRoom waits until a message may be received. Those after the first take turns in the same memory.
func (c *charged) makeRoom(size int64) error {
	if c.received {
		if size <= c.largest {
			return nil
		}
		more := size - c.largest
		c.largest = size
		return c.claim.Reserve(c.ctx, requestCopies*more)
	}
	err := c.claim.Await(c.ctx, requestCopies*size)
	if refusal, ok := errors.AsType[*gwv1.Error](err); ok {
		return c.refuse(refusal)
	}
	return err
}

func (c *charged) SendMsg(message any) error {
	c.holders.Add(1)
	var left atomic.Bool
	done := func() {
		if !left.Swap(true) {
			c.leave()
		}
	}
	err := c.ServerStream.SendMsg(&wire.Watched{Message: message, Done: done})
	if err != nil || c.ctx.Err() != nil {
		done()
	}
	return err
}
