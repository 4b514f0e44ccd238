package fleet

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

// refreshGap is the least time between two reads of etcd on behalf of unknown tokens.
const refreshGap = 5 * time.Millisecond

// catchUp returns once the node has applied every change that etcd held when it was called.
func (n *Node) catchUp() (position, error) {
	for {
		before, _ := n.position()
		reply, err := n.store.get(n.ctx, headKey)
		if err != nil {
			return before, err
		}
		var newest position
		for _, head := range reply.Kvs {
			newest = position{revision: head.ModRevision, head: string(head.Value)}
		}
		lost := newest.lostSince(before)
		if lost {
			signal(n.rewatch, errLost)
		}
		at, ok := n.await(func(at position) bool {
			return at.loads != before.loads || at.loads > 0 && !lost && at.revision >= newest.revision
		})
		if !ok {
			if !n.applying.Load() {
				signal(n.rewatch, errBehind)
			}
			return at, errBehind
		}
		if at.loads == before.loads {
			return at, nil
		}
	}
}

// await gives up once the node has stood still for attemptTime.
func (n *Node) await(reached func(position) bool) (position, bool) {
	at, moved := n.position()
	for stalled := time.NewTimer(attemptTime); !reached(at); {
		select {
		case <-moved:
			stalled.Reset(attemptTime)
			at, moved = n.position()
		case <-stalled.C:
			return at, false
		case <-n.ctx.Done():
			return at, false
		}
	}
	return at, true
}

// refreshes lets all who asked before a read of etcd began share its result.
type refreshes struct {
	asked atomic.Uint64

	sync.Mutex
	served uint64
	last   time.Time
	err    error
}

// Refresh returns nil once the registry knows every run that existed when it was called. However many
// call it, etcd gets one small read at a time, refreshGap apart.
func (n *Node) Refresh() error {
	if !n.Runs.Leased() {
		return runstate.ErrNoLease
	}
	r := &n.refreshes
	ticket := r.asked.Add(1)
	r.Lock()
	defer r.Unlock()
	if r.served < ticket {
		time.Sleep(refreshGap - time.Since(r.last))
		r.served, r.last = r.asked.Load(), time.Now()
		r.err = n.sync()
		if gwv1.ReasonOf(r.err) == gwv1.Reason_REASON_FLEET_UNREACHABLE {
			// Hide the cause: the caller may have no valid token.
			r.err = runstate.ErrNoLease
		}
	}
	return r.err
}

// sync is catchUp for a caller who needs the changes to be in the log, and can wait as long as the lease holds.
func (n *Node) sync() error {
	_, err := n.catchUp()
	for errors.Is(err, errBehind) && n.Runs.Leased() && n.ctx.Err() == nil {
		_, err = n.catchUp()
	}
	if err != nil {
		return unreachable(err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.recordErr
}
