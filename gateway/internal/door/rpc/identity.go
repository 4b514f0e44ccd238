package rpc

import (
	"context"
	"errors"
	"net"
	"strings"
	"syscall"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	grpcpeer "google.golang.org/grpc/peer"

	"gw/gateway/internal/action"
	"gw/gateway/internal/door/connections"
	"gw/gateway/internal/door/peer"
	"gw/gateway/internal/wire"
	"gw/janitor/mark"
	gwv1 "gw/proto/gw/v1"
)

// peerInfo is what the kernel says of the process at the other end of a socket.
type peerInfo struct {
	credentials.CommonAuthInfo
	caller   *gwv1.Caller
	confined bool
	// surplus marks a connection past the limit.
	surplus bool
}

func (peerInfo) AuthType() string { return "unix" }

func peerOf(ctx context.Context) peerInfo {
	connection, _ := grpcpeer.FromContext(ctx)
	return connection.AuthInfo.(peerInfo)
}

// process says who is calling, whatever token it sent.
func (d *door) process(ctx context.Context) action.Identity {
	who := peerOf(ctx)
	return action.Identity{Caller: who.caller, Admin: d.Kind == gwv1.Door_DOOR_ADMIN && !who.confined && d.Admin.Admits(who.caller.GetUid())}
}

// identify says who is acting. A token, if there is one, counts instead of being an admin.
func (d *door) identify(ctx context.Context) action.Identity {
	authorization := firstMetadata(ctx, "authorization")
	if authorization == "" {
		return d.process(ctx)
	}
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		token = ""
	}
	return action.Identity{Caller: peerOf(ctx).caller, Token: strings.TrimSpace(token)}
}

func firstMetadata(ctx context.Context, key string) string {
	if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
		return values[0]
	}
	return ""
}

// peerCredentials gives gRPC a peerInfo for each connection.
type peerCredentials struct {
	credentials.TransportCredentials
	door        gwv1.Door
	connections *connections.Counts
}

func newPeerCredentials(door gwv1.Door) peerCredentials {
	return peerCredentials{insecure.NewCredentials(), door, new(connections.Counts)}
}

func (p peerCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	caller, err := peer.Unix(conn, p.door)
	if err != nil {
		return nil, nil, err
	}
	// With the usual buffer a download stops for its reader several times in each chunk.
	_ = conn.(*net.UnixConn).SetWriteBuffer(wire.StreamWindow)
	info := peerInfo{caller: caller}
	if p.door == gwv1.Door_DOOR_ADMIN {
		confined, err := mark.Confined(conn.(syscall.Conn))
		info.confined = confined || err != nil
	}
	counted, surplus := p.connections.Admit(conn, caller)
	if counted == nil {
		return nil, nil, connections.TooMany()
	}
	info.surplus = surplus
	return counted, info, nil
}

func (p peerCredentials) ClientHandshake(context.Context, string, net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return nil, nil, errors.ErrUnsupported
}

func (p peerCredentials) Clone() credentials.TransportCredentials { return p }
