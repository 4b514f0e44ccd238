package quota

import (
	"container/list"
	"net"
	"sync/atomic"
	"time"

	gwv1 "gw/proto/gw/v1"
)

// A lobby closes no connection that is younger than this, so that a newcomer has time to give its token.
// Accepting waits instead. It can be brief on a Unix socket, which tells a flood's process from others.
const (
	tcpGrace  = 50 * time.Millisecond
	unixGrace = 10 * time.Millisecond
)

// maxUnparsed bounds the charge for what a stranger sent before a call began. No door takes a longer head.
const maxUnparsed = 1 << 20

var connCost = Cost{Descriptors: 1, Memory: 48 << 10}

// caller is a process, or over TCP a user.
type caller struct{ uid, pid uint32 }

// Conn is a connection that is charged to somebody until it is closed.
type Conn struct {
	net.Conn
	ledger   *Ledger
	caller   caller
	admin    bool
	accepted time.Time
	stranger atomic.Bool

	// account is nil once the connection has been closed.
	account *account
	place   *list.Element
	claims  map[*Claim]struct{}
	// unparsed is the charge for what a stranger has sent since its last call began.
	unparsed int64
	// memory is unparsed and the memory of the claims.
	memory int64
}

// Admit charges a new connection, and never refuses it. If its lobby is full, Admit closes another
// connection, and may first wait a moment. Call it from the loop that accepts, so that it slows a flood.
func (l *Ledger) Admit(socket net.Conn, who *gwv1.Caller, admin bool) *Conn {
	c := &Conn{Conn: socket, ledger: l, caller: caller{who.GetUid(), who.GetPid()}, admin: admin, claims: map[*Claim]struct{}{}}
	lobby, grace := l.strangers, unixGrace
	switch {
	case admin:
		lobby, grace = l.adminLobby, 0
	case who.GetDoor() == gwv1.Door_DOOR_ADMIN:
		grace = 0 // An admin may be next in the queue.
	case who.GetPid() == 0:
		grace = tcpGrace
	}
	l.mu.Lock()
	if admin && l.admins.fitsConn() {
		lobby = l.admins
	}
	var shed []*Conn
	for lobby.isLobby() && lobby.conns.Len() > 0 && !lobby.fits(Cost{Descriptors: 1}) {
		if oldest := lobby.oldest(); time.Since(oldest.accepted) >= grace {
			oldest.forget()
			shed = append(shed, oldest)
			break
		}
		l.mu.Unlock()
		time.Sleep(time.Millisecond)
		l.mu.Lock()
	}
	c.accepted = time.Now()
	c.moveTo(lobby)
	l.unlockAndClose(shed)
	return c
}

// oldest is a lobby's oldest connection, among the callers that have at least the average number.
func (a *account) oldest() *Conn {
	for place := a.conns.Front(); ; place = place.Next() {
		if conn := place.Value.(*Conn); a.perCaller[conn.caller]*len(a.perCaller) >= a.conns.Len() {
			return conn
		}
	}
}

// fitsConn leaves half of an account's descriptors for its actions, or idle connections could block them all.
func (a *account) fitsConn() bool {
	count := int64(a.conns.Len()) + 1
	return a.fits(connCost) && 2*count < a.pool.free().Descriptors
}

// Assign charges a stranger's connection to a run. After a refusal it is still a stranger's, as it is
// if the run has ended.
func (c *Conn) Assign(run Run) *gwv1.Error {
	if !c.stranger.Load() || run.Ended() {
		return nil
	}
	l := c.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	return c.assign(l.accountOf(run))
}

func (c *Conn) assign(a *account) *gwv1.Error {
	l := c.ledger
	switch {
	case c.account != l.strangers:
		return nil
	case a.conns.Len() >= MaxConnections:
		return gwv1.Errorf(gwv1.Reason_REASON_OVERLOADED, "the limit is %d connections for a run; share one, or retry when some have closed", MaxConnections)
	case !a.fits(connCost):
		return l.overloaded(a, connCost)
	case !a.fitsConn():
		return gwv1.Errorf(gwv1.Reason_REASON_OVERLOADED,
			"the run has %d connections, its share of the gateway's %d descriptors; share one, or start the gateway with a higher `ulimit -n`",
			a.conns.Len(), l.limits.Descriptors)
	}
	c.setUnparsed(0)
	c.moveTo(a)
	return nil
}

// Begin charges a call on the connection: to run if that is active, and otherwise to the connection's
// owner. run may be nil. An admin's own call is never refused. Closing the connection releases the claim.
func (c *Conn) Begin(run Run, memory int64) (*Claim, *gwv1.Error) {
	l, cost := c.ledger, Cost{Memory: memory}
	active := run != nil && !run.Ended()
	var shed []*Conn
	l.mu.Lock()
	defer func() { l.unlockAndClose(shed) }()
	if c.account == nil {
		return nil, errClosed
	}
	c.setUnparsed(0)
	payer := c.account
	switch {
	case active:
		payer = l.accountOf(run)
		if refusal := c.assign(payer); refusal != nil {
			return nil, refusal
		}
	case c.admin:
		return l.newClaim(l.admins, c, cost), nil
	case payer.isLobby():
		shed = c.makeRoom(memory)
	}
	if !payer.fits(cost) {
		return nil, l.overloaded(payer, cost)
	}
	return l.newClaim(payer, c, cost), nil
}

// makeRoom forgets the connections in c's lobby that hold more memory than c would, the largest first,
// until so much more fits. The caller must close them.
func (c *Conn) makeRoom(memory int64) (shed []*Conn) {
	for lobby := c.account; !lobby.fits(Cost{Memory: memory}); {
		largest := c
		for place := lobby.conns.Front(); place != nil; place = place.Next() {
			if other := place.Value.(*Conn); other.memory > largest.memory {
				largest = other
			}
		}
		if largest.memory < c.memory+memory {
			break
		}
		largest.forget()
		shed = append(shed, largest)
	}
	return shed
}

// Read charges a stranger for the bytes that a server keeps while a request's head is incomplete.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n == 0 || !c.stranger.Load() {
		return n, err
	}
	l := c.ledger
	var shed []*Conn
	l.mu.Lock()
	if c.account == l.strangers {
		// Parsed, a head takes several times its size.
		more := min(4*int64(n), maxUnparsed-c.unparsed)
		shed = c.makeRoom(more)
		// A short head is let through, or a full lobby would keep out a run's first call.
		if c.unparsed > connCost.Memory && !c.account.fits(Cost{Memory: more}) {
			c.forget()
			shed = append(shed, c)
		} else {
			c.setUnparsed(c.unparsed + more)
		}
	}
	l.unlockAndClose(shed)
	return n, err
}

func (c *Conn) setUnparsed(memory int64) {
	c.account.add(Cost{Memory: memory - c.unparsed})
	c.memory += memory - c.unparsed
	c.unparsed = memory
}

// Close closes the connection, and releases all that was charged for it.
func (c *Conn) Close() error {
	l := c.ledger
	l.mu.Lock()
	if c.account != nil {
		c.forget()
		l.serveAll()
	}
	l.mu.Unlock()
	return c.Conn.Close()
}

func (c *Conn) forget() {
	for claim := range c.claims {
		claim.release()
	}
	c.setUnparsed(0)
	c.moveTo(nil)
}

// otherUser is an account, other than the connection's own, that has a call on it, or nil.
func (c *Conn) otherUser() *account {
	for claim := range c.claims {
		if claim.account != c.account {
			return claim.account
		}
	}
	return nil
}

// moveTo gives the connection, and its owner's claims on it, to another account or to none.
func (c *Conn) moveTo(next *account) {
	if old := c.account; old != nil {
		old.add(connCost.negated())
		old.conns.Remove(c.place)
		old.count(c.caller, -1)
		for claim := range c.claims {
			if claim.account == old {
				claim.moveTo(next)
			}
		}
	}
	c.account = next
	c.stranger.Store(next == c.ledger.strangers)
	if next != nil {
		next.add(connCost)
		c.place = next.conns.PushBack(c)
		next.count(c.caller, 1)
	}
}

func (a *account) count(who caller, change int) {
	if !a.isLobby() {
		return
	}
	a.perCaller[who] += change
	if a.perCaller[who] == 0 {
		delete(a.perCaller, who)
	}
}

// Listener hands each connection that it accepts to Admit, which returns nil for one that it has closed.
type Listener struct {
	net.Listener
	Admit func(net.Conn) net.Conn
}

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) {
	for {
		socket, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if conn := l.Admit(socket); conn != nil {
			return conn, nil
		}
	}
}
