// Package fleet shares runs between gateways through etcd.
//
// A run only moves forward, to a later deadline or to its end, and a lockdown only to being lifted.
// Each node takes from etcd what it lacks (follow.go, apply.go) and gives etcd what etcd lacks
// (share.go). That one rule covers a partition, a crash, and an etcd that was wiped or restored.
//
// A node acts only under a lease (lease.go). It reads its clock, asks etcd for the newest change,
// applies everything up to it, and may then act until leaseTime after that reading. So leaseTime after
// an ending reached etcd, every node has either applied it or stopped.
package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gw/audit"
	"gw/gateway/config"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

// Options are the parts of a gateway that its node works on.
type Options struct {
	Settings *config.Fleet
	// Home is the folder that Log has locked.
	Home   string
	Runs   *runstate.Registry
	Log    *audit.Log
	Clock  runstate.Clock
	Logger *slog.Logger
}

// Node is one gateway's membership of a fleet.
type Node struct {
	Options
	store *store
	name  string
	// holder is the same for two processes only if they lock the same home, so that one of them is dead.
	holder        string
	checkpointKey string

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	// rewatch tells the follower why its watch is no good, and wakeWriter wakes the goroutine that writes.
	rewatch    chan error
	wakeWriter chan struct{}

	lease     atomic.Int64
	answered  atomic.Int64
	refreshes refreshes
	// applying tells a node that is slow from a watch that has stalled.
	applying atomic.Bool
	// sharing lets one goroutine at a time give etcd what it lacks.
	sharing sync.Mutex

	// mu may be taken under the registry's lock, so the registry is never called under it.
	mu sync.Mutex
	at position
	// moved is closed and replaced when at changes.
	moved     chan struct{}
	lockdowns map[string]*gwv1.LockdownChanged
	// unshared holds the runs of which this node may know more than etcd, each with the count of marks by then.
	unshared map[string]uint64
	marks    uint64
	// claims is the newest batch of runs to be created.
	claims *claims
	// peers says when each live node was last seen. formerPeers were live when etcd lost its data,
	// which this node saw at lostAt.
	peers       map[string]time.Time
	formerPeers []string
	lostAt      runstate.Instant
	// unconfirmed are the latest runs that may have left a remote command running through this node.
	unconfirmed []string
	// The last results of renewing, of following the state, of recording it in the log, and of writing to etcd.
	renewErr, followErr, recordErr, shareErr error
}

// Join bars every action until the node has caught up. It waits a few seconds for that, and keeps trying after.
func Join(options Options) (*Node, error) {
	var home unix.Stat_t
	if err := unix.Stat(options.Home, &home); err != nil {
		return nil, err
	}
	store, err := dial(options.Settings)
	if err != nil {
		return nil, err
	}
	n := &Node{
		Options: options, store: store, name: options.Settings.Node,
		holder:        fmt.Sprintf("%s/%d/%d", options.Clock.BootID, home.Dev, home.Ino),
		checkpointKey: checkpointsOf(options.Settings.Node) + rand.Text(),
		rewatch:       make(chan error, 1), wakeWriter: make(chan struct{}, 1), moved: make(chan struct{}),
		unshared: map[string]uint64{}, peers: map[string]time.Time{},
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.Runs.Join(n.markUnshared)
	tried := make(chan struct{})
	n.workers.Go(n.follow)
	n.workers.Go(n.writeLoop)
	n.workers.Go(func() { n.keepLease(sync.OnceFunc(func() { close(tried) })) })
	select {
	case <-tried:
	case <-time.After(requestTime):
	}
	return n, nil
}

// Close leaves the fleet, so that nobody waits for this node. No action may be in flight.
func (n *Node) Close() {
	n.stop()
	n.workers.Wait()
	n.Runs.Lease(runstate.Instant{})
	ctx, cancel := context.WithTimeout(context.Background(), attemptTime)
	defer cancel()
	if lease := n.leaseID(); lease != 0 {
		// What fails here is made up for by the next start, and by the lease running out.
		_ = n.share(ctx)
		_, _ = n.publish(ctx)
		_, _ = n.store.client.Revoke(ctx, lease)
	}
	_ = n.store.client.Close()
}

// Err says why the node holds no lease, or cannot give etcd what it knows. An etcd that is full goes on renewing leases.
func (n *Node) Err() (err error) {
	if err := n.needLease(); err != nil {
		return err
	}
	n.locked(func() { err = n.shareErr })
	if err != nil {
		return fmt.Errorf("this node cannot write to etcd, so runs that it ends go on at the other nodes: %w", err)
	}
	return nil
}

func (n *Node) needLease() error {
	if n.Runs.Leased() {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return unreachable(cmp.Or(n.followErr, n.renewErr, errBehind))
}

func unreachable(cause error) error {
	return gwv1.Errorf(gwv1.Reason_REASON_FLEET_UNREACHABLE, "this node is out of touch with its fleet, and keeps trying: %v", cause)
}

// since measures on the clock that leases use.
func (n *Node) since(then runstate.Instant) time.Duration {
	return time.Duration(n.Clock.Now().Boot - then.Boot)
}

func (n *Node) locked(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

// note keeps the result of a recurring task, and logs a failure that follows a success.
func (n *Node) note(last *error, err error, failure string) {
	var first bool
	n.locked(func() { first, *last = *last == nil, err })
	if first && err != nil && n.ctx.Err() == nil {
		n.Logger.Warn(failure, "error", err)
	}
}

func signal[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}
