package proxy

import (
	"context"
	"net"

	"gw/gateway/internal/action"
	"gw/gateway/internal/protocol/httpadapter"
	"gw/gateway/internal/protocol/tunneladapter"
	gwv1 "gw/proto/gw/v1"
)

// ServeRun is Serve for a listener that belongs to one run, which who names. Its callers need no token.
func (d *Door) ServeRun(listener net.Listener, who action.Identity) error {
	return d.server.Serve(accepting{listener, func(socket net.Conn) *proxyConn { return d.admit(socket, who) }})
}

// AdmitConn charges a run for a connection, and is slow during a flood. Its result, which must be called,
// serves the connection as if it had begun with a CONNECT to origin, a host and port: as requests to a service,
// as a tunnel, or with a refusal. That closes the connection, perhaps after it has returned.
func (d *Door) AdmitConn(socket net.Conn, who action.Identity, origin string) (serve func()) {
	d.hijacked.Add(1)
	conn := d.admit(socket, who)
	if conn.surplus {
		conn.reset()
	}
	return func() {
		defer d.hijacked.Done()
		if conn.surplus {
			_, _ = d.Path.Execute(context.Background(), &action.Call{
				Identity: who, Operation: tunneladapter.Operation{Address: origin},
				Objection: gwv1.Errorf(gwv1.Reason_REASON_OVERLOADED, "the run has no room for another connection; retry when some have closed"),
			})
			return
		}
		// Without a call on it, what a tunnel sends would be charged as a request's head.
		claim, _ := conn.Begin(d.Path.Payer(who), 0) // The connection has been paid for, and this costs nothing more.
		defer claim.Release()
		d.open(conn, who, httpadapter.Origin("https", origin), func() error { return nil })
	}
}
