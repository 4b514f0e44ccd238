// Package rpc is the gRPC door, on the action socket and on the admin socket.
package rpc

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"gw/channels/printable"
	"gw/gateway/internal/action"
	"gw/gateway/internal/admin"
	"gw/gateway/internal/door/connections"
	"gw/gateway/internal/protocol"
	"gw/gateway/internal/wire"
	gwv1 "gw/proto/gw/v1"
)

const (
	// maxRequestMessage bounds one message from a caller. Larger input goes in chunks.
	maxRequestMessage = 16 << 20
	maxMetadata       = 64 << 10
	// streamWorkers spares most calls the growing of a new goroutine's stack.
	streamWorkers    = 128
	handshakeTimeout = 5 * time.Second
)

// Options describe one socket's server.
type Options struct {
	// Kind is DOOR_ACTION or DOOR_ADMIN. Only the second has the admin service.
	Kind      gwv1.Door
	Path      action.Front
	Admin     *admin.Admin
	Protocols []protocol.Protocol
	Logger    *slog.Logger
}

type door struct {
	gwv1.UnimplementedGatewayServiceServer
	Options
}

// NewServer makes the server for one socket.
func NewServer(given Options) *grpc.Server {
	d := &door{Options: given}
	options := []grpc.ServerOption{
		grpc.Creds(newPeerCredentials(d.Kind)),
		grpc.MaxRecvMsgSize(maxRequestMessage),
		grpc.MaxHeaderListSize(maxMetadata),
		// Above gw's own limit, which refuses by name where this one would only make callers wait.
		grpc.MaxConcurrentStreams(2 * action.MaxInFlight),
		grpc.StaticStreamWindowSize(wire.StreamWindow),
		grpc.StaticConnWindowSize(wire.ConnWindow),
		grpc.ForceServerCodecV2(wire.Codec{}),
		grpc.WriteBufferSize(wire.SocketBuffer),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.WaitForHandlers(true),
		// Stopping waits for handshakes, so by default one silent connection holds it up for two minutes.
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
			err = d.guard(ctx, info.FullMethod, func() (err error) {
				reply, err = handler(ctx, request)
				return err
			})
			return reply, err
		}),
		grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			return d.guard(stream.Context(), info.FullMethod, func() error { return handler(server, stream) })
		}),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			// An admin call that comes to the action socket is refused and recorded, like any stranger's.
			if method, _ := grpc.Method(stream.Context()); strings.HasPrefix(method, "/"+gwv1.AdminService_ServiceDesc.ServiceName+"/") {
				if _, err := d.operations(stream.Context()); err != nil {
					return err
				}
			}
			return status.Error(codes.Unimplemented, "this gw has no such method; restart `gw serve` after an upgrade")
		}),
	}
	server := grpc.NewServer(options...)
	gwv1.RegisterGatewayServiceServer(server, d)
	if d.Kind == gwv1.Door_DOOR_ADMIN {
		server.RegisterService(d.adminService(), nil)
	}
	checks := health.NewServer()
	for name := range server.GetServiceInfo() {
		checks.SetServingStatus(name, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	grpc_health_v1.RegisterHealthServer(server, checks)
	reflection.Register(server)
	return server
}

// guard is around every call. It contains panics, and redacts errors.
func (d *door) guard(ctx context.Context, method string, handle func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			d.Logger.Error("a call panicked", "method", method, "panic", value, "stack", string(debug.Stack()))
			err = action.ErrPanicked
		}
	}()
	if peerOf(ctx).surplus {
		return connections.TooMany()
	}
	err = handle()
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*gwv1.Error](err); ok {
		cleaned := *known
		cleaned.Message = d.Path.Clean(known.Message)
		return &cleaned
	}
	known, ok := status.FromError(err)
	if !ok {
		known = status.New(codes.FailedPrecondition, err.Error())
	}
	return status.Error(known.Code(), printable.UTF8([]byte(d.Path.Clean(known.Message()))))
}
