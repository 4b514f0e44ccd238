package rpc

import (
	"context"
	"slices"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"gw/channels"
	"gw/gateway/internal/protocol"
	"gw/gateway/internal/quota"
	"gw/gateway/internal/wire"
	gwv1 "gw/proto/gw/v1"
)

// maxUnaryResult leaves room in a message for trailers and the fields around the result.
const maxUnaryResult = wire.MaxMessage - 64<<10

// replyCopies counts a result as it is collected, and again as it is encoded.
const replyCopies = 2

func (d *door) Execute(ctx context.Context, request *gwv1.ExecuteRequest) (*gwv1.ExecuteResponse, error) {
	result := &collected{}
	result.output.of, result.stderr.of = result, result
	call, operation := d.newCall(ctx, request)
	call.Open = func(ctx context.Context) channels.Streams {
		result.ctx, result.claim = ctx, call.Claim
		return channels.Streams{Head: result.setHead, Output: &result.output, Stderr: &result.stderr}
	}
	outcome, failure := d.Path.Execute(ctx, call)
	if failure != nil {
		return nil, failure
	}
	return respond(operation, outcome, protocol.Output{Headers: result.headers, Body: result.output.data, Stderr: result.stderr.data}), nil
}

// collected is a unary result. It refuses to outgrow a message while the action can still be recorded as failed.
type collected struct {
	// ctx is the action's.
	ctx            context.Context
	claim          *quota.Claim
	size           atomic.Int64
	headers        []*gwv1.Header
	output, stderr boundedBuffer
}

func (c *collected) setHead(head *gwv1.HttpResponse) error {
	c.headers = head.GetHeaders()
	size := int64(proto.Size(head))
	c.size.Add(size)
	return c.claim.Reserve(c.ctx, replyCopies*size)
}

type boundedBuffer struct {
	of   *collected
	data []byte
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.of.size.Add(int64(len(p))) > maxUnaryResult {
		return 0, gwv1.Errorf(gwv1.Reason_REASON_RESPONSE_TOO_LARGE,
			"the result does not fit the 4 MiB of a unary reply; use ExecuteStream, which has no limit")
	}
	if len(p) > cap(b.data)-len(b.data) {
		// append alone would grow it by a quarter at a time, and copy it five times over.
		before, more := cap(b.data), min(max(len(p), 3*len(b.data)), maxUnaryResult-len(b.data))
		if err := b.of.claim.Reserve(b.of.ctx, int64(replyCopies*(len(b.data)+more-before))); err != nil {
			return 0, err
		}
		b.data = slices.Grow(b.data, more)
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
