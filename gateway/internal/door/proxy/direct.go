package proxy

import (
	"net"

	"gw/gateway/internal/action"
	"gw/gateway/internal/protocol/httpadapter"
)

// ServeRun is Serve for a listener that belongs to one run, which who names. Its callers need no token.
func (d *Door) ServeRun(listener net.Listener, who action.Identity) error {
	return d.server.Serve(accepting{listener, func(socket net.Conn) *proxyConn { return d.admit(socket, who) }})
}

// ServeConn serves a run's connection as if it had begun with a CONNECT to origin, a host and port: as
// requests to a service, as a tunnel, or with a refusal. It closes the connection, perhaps after it has returned.
func (d *Door) ServeConn(socket net.Conn, who action.Identity, origin string) {
	d.hijacked.Add(1)
	defer d.hijacked.Done()
	conn := d.admit(socket, who)
	if conn == nil {
		return
	}
	if conn.surplus {
		conn.reset()
		return
	}
	d.open(conn, who, httpadapter.Origin("https", origin), func() error { return nil })
}
