package sshchannel

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"gw/channels"
)

const (
	// sshd allows 10 sessions by default. The watcher takes one, and one that was just closed may still count.
	sessionsPerConnection = 8
	// sshd starts to drop handshakes when 10 are under way.
	parallelDials = 4

	keepalive         = "keepalive@openssh.com"
	keepaliveInterval = 15 * time.Second
	keepalivesMissed  = 3
	idleTimeout       = 5 * time.Minute
)

// pool holds a service's connections, and makes another when all are full.
type pool struct {
	hops     []hop // in the order of dialling
	shell    bool
	maxIdle  int
	dialling chan struct{}

	mu     sync.Mutex
	open   []*connection // those that take new actions
	closed bool
}

// connection is shared from the moment that it is wanted, so that its actions wait for one dial.
type connection struct {
	pool   *pool
	ctx    context.Context // its cause says why the connection ended
	hangUp context.CancelCauseFunc
	guard  channels.Guard // hangs up on a panic in the connection's own goroutines and timers

	ready   chan struct{} // closed once the next three are set
	client  *ssh.Client
	wire    *wire
	watcher *watcher // nil with shell = false

	// Guarded by pool.mu.
	busy, limit int
	idleSince   time.Time
}

// acquire reserves a session on a connection, which may not be ready yet.
func (p *pool) acquire() *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.open {
		if c.busy < c.limit && c.ctx.Err() == nil {
			c.busy++
			return c
		}
	}
	c := &connection{pool: p, ready: make(chan struct{}), busy: 1, limit: sessionsPerConnection}
	c.ctx, c.hangUp = context.WithCancelCause(context.Background())
	c.guard = channels.Guard(c.hangUp)
	if !p.closed {
		p.open = append(p.open, c)
	}
	c.guard.Go(func() {
		defer c.retire()
		c.hangUp(p.serve(c))
	})
	return c
}

func (c *connection) release() {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.busy--
	c.idleSince = time.Now()
	if c.busy > 0 {
		return
	}
	p, idle := c.pool, 0
	for _, other := range p.open {
		if other.busy == 0 {
			idle++
		}
	}
	if p.maxIdle > 0 && idle > p.maxIdle {
		p.open = slices.DeleteFunc(p.open, func(other *connection) bool { return other == c })
	}
	if !slices.Contains(p.open, c) {
		c.guard.Go(c.close)
	}
}

// refused notes that the host allows c no more sessions than its other actions hold, and reports
// whether there are any.
func (c *connection) refused() (shared bool) {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.limit = max(1, min(c.limit, c.busy)-1)
	return c.busy > 1
}

func (c *connection) retire() { c.pool.retire(func(other *connection) bool { return other == c }) }

// retire gives the matching connections no more actions, and closes each when it has none left.
func (p *pool) retire(match func(*connection) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open = slices.DeleteFunc(p.open, func(c *connection) bool {
		if !match(c) {
			return false
		}
		if c.busy == 0 {
			c.guard.Go(c.close)
		}
		return true
	})
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.retire(func(*connection) bool { return true })
}

func (p *pool) isClosed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.closed
}

// serve establishes c, watches over it, and returns why it ended.
func (p *pool) serve(c *connection) error {
	if err := p.establish(c); err != nil {
		return err
	}
	close(c.ready)
	c.guard.Go(func() { c.hangUp(fmt.Errorf("the connection was lost (%w)", c.client.Wait())) })
	ticker := time.NewTicker(keepaliveInterval)
	defer ticker.Stop()
	for missed := 0; missed < keepalivesMissed; {
		select {
		case <-c.ctx.Done():
			return nil
		case <-ticker.C:
		}
		p.retire(func(c *connection) bool { return c.busy == 0 && time.Since(c.idleSince) > idleTimeout })
		missed++
		if c.wire.heard.Swap(false) {
			missed = 0
		}
		c.guard.Go(func() { _, _, _ = c.client.SendRequest(keepalive, true, nil) }) // The wire notes any answer.
	}
	return fmt.Errorf("the host has not answered for %v", keepalivesMissed*keepaliveInterval)
}

func (p *pool) establish(c *connection) (err error) {
	p.dialling <- struct{}{}
	defer func() { <-p.dialling }()
	// Its actions may have been cut off while it waited.
	p.retire(func(other *connection) bool { return other == c && c.busy == 0 })
	timeout := time.AfterFunc(dialTimeout, func() {
		c.guard.Contain(func() {
			c.hangUp(fmt.Errorf("%s gave no SSH session within %v; check the address and the network", p.address(), dialTimeout))
		})
	})
	defer timeout.Stop()
	c.client, c.wire, err = dial(c.ctx, p.hops, c.guard)
	if err != nil || !p.shell {
		return err
	}
	c.watcher, err = startWatcher(c.client, c.hangUp)
	return err
}

func (p *pool) address() string { return p.hops[len(p.hops)-1].config.Address }

func (c *connection) established() bool { return isClosed(c.ready) }

// close lets the watcher read all that it was sent, or it would stop what finished commands left running.
func (c *connection) close() {
	hangUp := func() { c.hangUp(nil) }
	defer hangUp()
	if c.established() && c.watcher != nil {
		defer time.AfterFunc(stopTimeout, func() { c.guard.Contain(hangUp) }).Stop()
		c.watcher.close()
	}
}

// alive is false once the library has given the connection up. It does so after a disconnect or a bad
// MAC too, which the wire does not see, and only a write shows that.
func (c *connection) alive() bool {
	_, _, err := c.client.SendRequest(keepalive, false, nil)
	return err == nil && !c.wire.broken.Load()
}
