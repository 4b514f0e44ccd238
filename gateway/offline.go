package gateway

import (
	"errors"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	gwv1 "gw/proto/gw/v1"
)

// ServeOffline serves the admin service on one connection within this process, until stop is called. It lets
// the CLI work on a home whose daemon is not running, and needs no path anywhere.
func (g *Gateway) ServeOffline() (conn net.Conn, stop func(), err error) {
	// Unlike net.Pipe, a socket has the peer credentials by which the door knows its caller.
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	near, nearErr := connOf(pair[0])
	far, farErr := connOf(pair[1])
	if err := errors.Join(nearErr, farErr); err != nil {
		return nil, nil, err
	}
	listener := &oneConnection{conns: make(chan net.Conn, 1), addr: far.LocalAddr()}
	listener.conns <- far
	doors := newDoors()
	doors.serveGRPC(g.newServer(gwv1.Door_DOOR_ADMIN), listener)
	return near, doors.close, nil
}

func connOf(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	return net.FileConn(file)
}

// oneConnection is a listener that accepts one connection, and then waits to be closed.
type oneConnection struct {
	conns   chan net.Conn
	addr    net.Addr
	closing sync.Once
}

func (l *oneConnection) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *oneConnection) Close() error {
	l.closing.Do(func() { close(l.conns) })
	return nil
}

func (l *oneConnection) Addr() net.Addr { return l.addr }
