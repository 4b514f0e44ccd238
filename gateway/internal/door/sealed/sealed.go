// Package sealed is the door for a sealed run's own network. It serves the sockets that the run's keeper has
// opened inside that network, so the socket that a connection arrives at says which run is calling.
// Package handover describes how they get here.
package sealed

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"gw/gateway/internal/action"
	"gw/gateway/internal/door/peer"
	"gw/gateway/internal/door/proxy"
	"gw/janitor/handover"
	"gw/janitor/mark"
	gwv1 "gw/proto/gw/v1"
)

const (
	claimTimeout = 30 * time.Second
	// lingerTime is how long an ended run's sockets are served at most. What its processes try is refused
	// and recorded, and its keeper hangs up once they are gone.
	lingerTime = time.Minute
	// retryPause follows a failure to accept, which means that descriptors have run out.
	retryPause = 50 * time.Millisecond
)

// Options are what the door works with.
type Options struct {
	Path  action.Front
	Proxy *proxy.Door
	// Admits reports whether a user is an admin.
	Admits func(uid uint32) bool
	// Settings returns a run's, under the configuration in force.
	Settings func(runID string) (Settings, error)
	// AwaitEnd returns once the run or the context has ended.
	AwaitEnd func(ctx context.Context, runID string)
	// Record makes a record durable.
	Record func(*gwv1.Record) error
	// Stopping ends when the daemon begins to stop. From then on, a run's new connections queue at its
	// keeper's listeners for the next gateway, while those already accepted go on.
	Stopping context.Context
}

// Door serves the networks of all sealed runs.
type Door struct {
	Options
	closing context.Context
	close   context.CancelFunc
	serving sync.WaitGroup

	mu       sync.Mutex
	networks map[string]*network
}

// New makes a door. The caller must Close it.
func New(options Options) *Door {
	d := &Door{Options: options, networks: map[string]*network{}}
	d.closing, d.close = context.WithCancel(context.Background())
	return d
}

// Serve takes handovers on a Unix listener until the door is closed.
func (d *Door) Serve(listener net.Listener) error {
	closed := make(chan struct{})
	context.AfterFunc(d.closing, func() {
		listener.Close()
		close(closed)
	})
	acceptEach(listener, func(conn net.Conn) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.closing.Err() != nil {
			conn.Close()
			return
		}
		d.serving.Go(func() { d.takeOver(&handover.Conn{UnixConn: conn.(*net.UnixConn)}) })
	})
	<-closed
	return net.ErrClosed
}

// acceptEach returns once the listener is closed.
func acceptEach(listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			handle(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(retryPause)
		}
	}
}

// Close withdraws every published port and lets go of every run's sockets. The keepers still hold those, so
// a run's new connections wait for the next gateway.
func (d *Door) Close() {
	d.mu.Lock()
	d.close()
	d.mu.Unlock()
	d.serving.Wait()
}

// Reconfigure applies a new configuration to every network.
func (d *Door) Reconfigure() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, n := range d.networks {
		n.wake()
	}
}

// takeOver serves one connection to the handover socket.
func (d *Door) takeOver(keeper *handover.Conn) {
	defer keeper.Close()
	defer context.AfterFunc(d.closing, func() { keeper.Close() })()
	n, err := d.claim(keeper)
	if err != nil {
		_ = keeper.Send(handover.Message{Refusal: d.Path.Clean(err.Error())})
		return
	}
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.networks, n.runID)
	}()
	n.serve()
}

// claim checks that an admin outside any run is calling, and reads which run the connection is for.
func (d *Door) claim(keeper *handover.Conn) (*network, error) {
	caller, err := peer.Unix(keeper.UnixConn, gwv1.Door_DOOR_NETWORK)
	if err != nil {
		return nil, err
	}
	if confined, err := mark.Confined(keeper); confined || err != nil || !d.Admits(caller.GetUid()) {
		return nil, d.Path.RefuseCall(caller, "hand over a run's network", gwv1.Errorf(gwv1.Reason_REASON_UNAUTHENTICATED,
			"only the gateway's user and the `admins` in gw.toml may do this, from outside any run"))
	}
	_ = keeper.SetReadDeadline(time.Now().Add(claimTimeout))
	message, files, err := keeper.Receive()
	handover.Close(files)
	if err != nil {
		return nil, err
	}
	_ = keeper.SetReadDeadline(time.Time{})

	// Under the lock, so that Reconfigure misses no network that has the old settings.
	d.mu.Lock()
	defer d.mu.Unlock()
	settings, err := d.Settings(message.Claim)
	if err != nil {
		return nil, err
	}
	if d.networks[message.Claim] != nil {
		return nil, handover.ErrServed
	}
	n := newNetwork(d, keeper, message.Claim, caller.GetUid(), settings)
	n.claim, err = n.take(networkCost)
	if err != nil {
		return nil, err
	}
	d.networks[n.runID] = n
	return n, nil
}
