package gateway

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"gw/audit"
	"gw/channels"
	"gw/gateway/internal/wire"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

// maxUnaryResult leaves room in a message for trailers and the fields around the result.
const maxUnaryResult = wire.MaxMessage - 64<<10

// gatewayServer is the gRPC door.
type gatewayServer struct {
	gwv1.UnimplementedGatewayServiceServer
	g *Gateway
}

func (s *gatewayServer) newCall(ctx context.Context, request *gwv1.ExecuteRequest) *Call {
	return &Call{Identity: s.g.identify(ctx), Request: request, Traceparent: firstMetadata(ctx, "traceparent")}
}

func (s *gatewayServer) Execute(ctx context.Context, request *gwv1.ExecuteRequest) (*gwv1.ExecuteResponse, error) {
	result := &collected{}
	result.output.size, result.stderr.size = &result.size, &result.size
	call := s.newCall(ctx, request)
	call.Collects = true
	call.Open = func(context.Context) channels.Streams {
		return channels.Streams{Head: result.setHead, Output: &result.output, Stderr: &result.stderr}
	}
	response, err := s.g.Execute(ctx, call)
	if err != nil {
		return nil, err
	}
	if reply := response.GetHttp(); reply != nil {
		reply.Headers, reply.Body = result.headers, result.output.data
	} else {
		response.GetSsh().Stdout, response.GetSsh().Stderr = result.output.data, result.stderr.data
	}
	return response, nil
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

// asker finds the run that a question is about, and records a caller who has no right to ask.
func (s *gatewayServer) asker(ctx context.Context, who Identity, runID string) (*runstate.Run, error) {
	run, refusal := s.g.authenticate(who, runID)
	switch {
	case refusal == nil:
		return run, nil
	case refusal.Reason == gwv1.Reason_REASON_UNAUTHENTICATED:
		method, _ := grpc.Method(ctx)
		return nil, s.g.refuseCall(who.Caller, method, refusal)
	}
	return nil, refusal
}

func (s *gatewayServer) GetAction(ctx context.Context, request *gwv1.GetActionRequest) (*gwv1.GetActionResponse, error) {
	who, runID := s.g.identify(ctx), request.GetRunId()
	if !who.Admin || runID != "" || request.GetActionId() == "" {
		run, err := s.asker(ctx, who, runID)
		if err != nil {
			return nil, err
		}
		runID = run.ID()
	}
	logged, err := s.g.findAction(runID, request)
	if err != nil {
		return nil, err
	}
	if logged != nil {
		if info := audit.Info(logged); runID == "" || info.GetRunId() == runID {
			return &gwv1.GetActionResponse{Action: info}, nil
		}
	}
	return nil, status.Error(codes.NotFound, "the run has started no such action; it is safe to send it with the same request_id")
}

func (g *Gateway) findAction(runID string, request *gwv1.GetActionRequest) (*gwv1.LoggedAction, error) {
	if (request.GetActionId() == "") == (request.GetRequestId() == "") {
		return nil, invalid("give either an action_id or a request_id")
	}
	if request.GetRequestId() != "" {
		return g.log.Request(runID, []byte(request.GetRequestId()))
	}
	id, err := uuid.Parse(request.GetActionId())
	if err != nil {
		return nil, invalid("an action_id is a UUID, as Execute returned it")
	}
	return g.log.Action(id)
}

func (s *gatewayServer) DescribeRun(ctx context.Context, request *gwv1.DescribeRunRequest) (*gwv1.DescribeRunResponse, error) {
	who := s.g.identify(ctx)
	run, err := s.asker(ctx, who, request.GetRunId())
	if err != nil {
		return nil, err
	}
	shown, err := s.g.showRun(run)
	if err != nil {
		return nil, err
	}
	setup := s.g.setup.Load()
	profile := setup.profile(run.Profile())
	response := &gwv1.DescribeRunResponse{
		Run: shown, Allow: profile.Allow, Ask: profile.Ask, Deny: profile.Deny, Tunnel: profile.Tunnel, MaxActions: profile.MaxActions,
	}
	for _, name := range setup.names {
		if slices.Contains(profile.Policy.Services(), name) {
			response.Services = append(response.Services, setup.services[name].info())
		}
	}
	if who.Token != "" {
		response.Env = s.g.runEnv(run, who.Token)
	}
	return response, nil
}
