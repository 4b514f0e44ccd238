package gateway

import (
	"context"
	"errors"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"gw/gateway/config"
	"gw/gateway/internal/wire"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

const (
	// maxRequestMessage bounds one message from a caller. Larger input goes in chunks.
	maxRequestMessage = 16 << 20
	maxMetadata       = 64 << 10
	// streamWorkers spares most calls the growing of a new goroutine's stack.
	streamWorkers = 128
)

// newServer serves one socket. Only the admin's has the admin service.
func (g *Gateway) newServer(door gwv1.Door) *grpc.Server {
	options := []grpc.ServerOption{
		grpc.Creds(newPeerCredentials(door)),
		grpc.MaxRecvMsgSize(maxRequestMessage),
		grpc.MaxHeaderListSize(maxMetadata),
		// Above gw's own limit, which refuses by name where this one would only make callers wait.
		grpc.MaxConcurrentStreams(2 * runstate.MaxFlights),
		grpc.StaticStreamWindowSize(wire.StreamWindow),
		grpc.StaticConnWindowSize(wire.ConnWindow),
		grpc.ForceServerCodecV2(wire.Codec{}),
		grpc.WriteBufferSize(wire.SocketBuffer),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.WaitForHandlers(true),
		// Stopping waits for handshakes, so by default one silent connection holds it up for two minutes.
		grpc.ConnectionTimeout(DrainTime),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
			err = g.guard(ctx, info.FullMethod, func() (err error) {
				reply, err = handler(ctx, request)
				return err
			})
			return reply, err
		}),
		grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			return g.guard(stream.Context(), info.FullMethod, func() error { return handler(server, stream) })
		}),
		// Gives the guard its say on admin calls that come to the action socket.
		grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error {
			return status.Error(codes.Unimplemented, "this gw has no such method; restart `gw serve` after an upgrade")
		}),
	}
	server := grpc.NewServer(options...)
	gwv1.RegisterGatewayServiceServer(server, &gatewayServer{g: g})
	if door == gwv1.Door_DOOR_ADMIN {
		gwv1.RegisterAdminServiceServer(server, &adminServer{g: g})
	}
	checks := health.NewServer()
	for name := range server.GetServiceInfo() {
		checks.SetServingStatus(name, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	grpc_health_v1.RegisterHealthServer(server, checks)
	reflection.Register(server)
	return server
}

// guard is around every call. It keeps the admin service for admins, contains panics, and redacts errors.
func (g *Gateway) guard(ctx context.Context, method string, handle func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			g.logger.Error("a call panicked", "method", method, "panic", value, "stack", string(debug.Stack()))
			err = errPanicked
		}
	}()
	if peerOf(ctx).surplus {
		return tooManyConnections()
	}
	if strings.HasPrefix(method, "/gw.v1.AdminService/") && !g.isAdmin(peerOf(ctx)) {
		return g.refuseCall(peerOf(ctx).caller, method, gwv1.Errorf(gwv1.Reason_REASON_UNAUTHENTICATED,
			"only the gateway's user and the `admins` in gw.toml may do this, on the admin socket and from outside any run"))
	}
	if err = handle(); err == nil {
		return nil
	}
	if known, ok := errors.AsType[*gwv1.Error](err); ok {
		cleaned := *known
		cleaned.Message = g.clean(known.Message)
		return &cleaned
	}
	known, ok := status.FromError(err)
	if !ok {
		known = status.New(codes.FailedPrecondition, err.Error())
	}
	return status.Error(known.Code(), g.cleanText(known.Message()))
}

// refuseCall records the refusal of a call that is not an action.
func (g *Gateway) refuseCall(caller *gwv1.Caller, method string, cause *gwv1.Error) error {
	id := uuid.Must(uuid.NewV7())
	cause.ActionID = id.String()
	g.metrics.refused(cause.Reason)
	return g.runs.Refuse(nil, &gwv1.Attempt{ActionId: id[:], Caller: caller, Target: g.recordable(method, maxLoggedName)}, cause, nil)
}

func peerOf(ctx context.Context) peerInfo {
	connection, _ := peer.FromContext(ctx)
	return connection.AuthInfo.(peerInfo)
}

func (g *Gateway) isAdmin(who peerInfo) bool {
	uid := who.caller.GetUid()
	return who.caller.GetDoor() == gwv1.Door_DOOR_ADMIN && !who.confined &&
		(uid == uint32(os.Geteuid()) || slices.Contains(g.setup.Load().AdminUIDs, config.UID(uid)))
}

// identify says who is calling. A token, if there is one, counts instead of being an admin.
func (g *Gateway) identify(ctx context.Context) Identity {
	who := peerOf(ctx)
	authorization := firstMetadata(ctx, "authorization")
	if authorization == "" {
		return Identity{Caller: who.caller, Admin: g.isAdmin(who)}
	}
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		token = ""
	}
	return Identity{Caller: who.caller, Token: strings.TrimSpace(token)}
}

func firstMetadata(ctx context.Context, key string) string {
	if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
		return values[0]
	}
	return ""
}
