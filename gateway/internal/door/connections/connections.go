// Package connections counts the connections of a door, by whom they belong to.
package connections

import (
	"net"
	"sync"
	"time"

	gwv1 "gw/proto/gw/v1"
)

const (
	// Max is the limit for one holder at one door, and maxAllConnections for all of them.
	Max               = 4096
	maxAllConnections = 4 * Max
	// A connection past a limit stays just long enough to be told so; past the margin it is closed unheard.
	connectionMargin = 256
	surplusLifetime  = 2 * time.Second
)

// holder is whom a connection counts against: its process, or over TCP its user, until the proxy learns its run.
type holder struct {
	uid, pid uint32
	runID    string
}

// Counts are those of one door.
type Counts struct {
	mu   sync.Mutex
	all  int
	held map[holder]int
}

// Admit counts a connection until it is closed. It returns nil for one that it has closed unheard.
func (c *Counts) Admit(conn net.Conn, caller *gwv1.Caller) (_ *Conn, surplus bool) {
	counted := &Conn{Conn: conn, of: c}
	excess := counted.countAgainst(&holder{uid: caller.GetUid(), pid: caller.GetPid()})
	if excess > connectionMargin {
		counted.Close()
		return nil, true
	}
	if excess > 0 {
		time.AfterFunc(surplusLifetime, func() { counted.Close() })
	}
	return counted, excess > 0
}

// Conn is a connection that is counted.
type Conn struct {
	net.Conn
	of *Counts
	// The rest is guarded by of.mu.
	holder *holder
	closed bool
}

// countAgainst gives the connection a new holder, or none for good, and returns how far that is past a limit.
func (c *Conn) countAgainst(next *holder) (excess int) {
	counts := c.of
	counts.mu.Lock()
	defer counts.mu.Unlock()
	if c.holder != nil {
		counts.all--
		if counts.held[*c.holder]--; counts.held[*c.holder] == 0 {
			delete(counts.held, *c.holder)
		}
	}
	if c.holder, c.closed = nil, c.closed || next == nil; c.closed {
		return 0
	}
	if counts.held == nil {
		counts.held = map[holder]int{}
	}
	c.holder = next
	counts.all++
	counts.held[*next]++
	return max(counts.held[*next]-Max, counts.all-maxAllConnections)
}

// MoveTo counts the connection against a run, and reports whether that has room for it.
func (c *Conn) MoveTo(runID string) bool { return c.countAgainst(&holder{runID: runID}) <= 0 }

// Close closes the connection, and stops counting it.
func (c *Conn) Close() error {
	c.countAgainst(nil)
	return c.Conn.Close()
}

// TooMany is the refusal of a connection past a limit.
func TooMany() *gwv1.Error {
	return gwv1.Errorf(gwv1.Reason_REASON_OVERLOADED,
		"the limit is %d connections for a caller and %d in all; share one, or retry when some have closed", Max, maxAllConnections)
}
