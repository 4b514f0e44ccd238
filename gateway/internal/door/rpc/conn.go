package rpc

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/credentials"
	grpcpeer "google.golang.org/grpc/peer"

	"gw/gateway/internal/door/peer"
	"gw/gateway/internal/quota"
	"gw/gateway/internal/wire"
	"gw/janitor/mark"
	gwv1 "gw/proto/gw/v1"
)

// maxUnanswered is how many calls may begin during one write before the connection is read no further.
const maxUnanswered = 32

// conn is a caller's connection, and what the kernel says of the process at its other end.
type conn struct {
	*quota.Conn
	caller *gwv1.Caller
	// unconfined is set only at the admin socket.
	unconfined bool

	writing sync.Mutex
	// unanswered counts the calls that began since the last write ended.
	unanswered atomic.Int32
}

// admit charges a new connection. It returns nil for one that it has closed.
func (d *door) admit(socket net.Conn) net.Conn {
	caller, err := peer.Unix(socket, d.Kind)
	if err != nil {
		socket.Close()
		return nil
	}
	unix, c := socket.(*net.UnixConn), &conn{caller: caller}
	// With the usual buffer a download stops for its reader several times in each chunk.
	_ = unix.SetWriteBuffer(wire.StreamWindow)
	if d.Kind == gwv1.Door_DOOR_ADMIN {
		confined, err := mark.Confined(unix)
		c.unconfined = !confined && err == nil
	}
	c.Conn = d.Path.Ledger().Admit(socket, caller, c.unconfined && d.Admin.Admits(caller.GetUid()))
	return c
}

// Read waits for a caller that makes calls and does not read its socket. gRPC would keep every one of
// those calls until it could write their errors.
func (c *conn) Read(p []byte) (int, error) {
	if c.unanswered.Load() > maxUnanswered {
		c.writing.Lock()
		c.writing.Unlock() //nolint:staticcheck // It only waits.
	}
	return c.Conn.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	defer c.unanswered.Store(0)
	return c.Conn.Write(p)
}

// AuthType makes a conn gRPC's credentials.AuthInfo, so that a call can find it.
func (*conn) AuthType() string { return "unix" }

func connOf(ctx context.Context) *conn {
	found, _ := grpcpeer.FromContext(ctx)
	return found.AuthInfo.(*conn)
}

// peerCredentials gives each call its conn.
type peerCredentials struct {
	credentials.TransportCredentials
}

func (peerCredentials) ServerHandshake(admitted net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return admitted, admitted.(*conn), nil
}

func (peerCredentials) ClientHandshake(context.Context, string, net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return nil, nil, errors.ErrUnsupported
}

func (p peerCredentials) Clone() credentials.TransportCredentials { return p }
