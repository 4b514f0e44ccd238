package rpc

import (
	"context"
	"slices"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"gw/channels"
	"gw/gateway/internal/protocol"
	"gw/gateway/internal/wire"
	gwv1 "gw/proto/gw/v1"
)

// maxUnaryResult leaves room in a message for trailers and the fields around the result.
const maxUnaryResult = wire.MaxMessage - 64<<10

func (d *door) Execute(ctx context.Context, request *gwv1.ExecuteRequest) (*gwv1.ExecuteResponse, error) {
	result := &collected{}
	result.output.size, result.stderr.size = &result.size, &result.size
	call, operation := d.newCall(ctx, request)
	call.Collects = true
	call.Open = func(context.Context) channels.Streams {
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
	size           atomic.Int64
	headers        []*gwv1.Header
	output, stderr boundedBuffer
}

func (c *collected) setHead(head *gwv1.HttpResponse) error {
	c.headers = head.GetHeaders()
	c.size.Add(int64(proto.Size(head)))
	return nil
}

type boundedBuffer struct {
	size *atomic.Int64
	data []byte
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.size.Add(int64(len(p))) > maxUnaryResult {
		return 0, gwv1.Errorf(gwv1.Reason_REASON_RESPONSE_TOO_LARGE,
			"the result does not fit the 4 MiB of a unary reply; use ExecuteStream, which has no limit")
	}
	if len(p) > cap(b.data)-len(b.data) {
		// append alone would grow it by a quarter at a time, and copy it five times over.
		b.data = slices.Grow(b.data, min(max(len(p), 3*len(b.data)), maxUnaryResult-len(b.data)))
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
