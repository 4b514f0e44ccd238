package fleet

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"gw/channels/printable"
	gwv1 "gw/proto/gw/v1"
)

const (
	// answerTime is how long a roll call waits before it names those who are missing.
	answerTime      = 3 * time.Second
	checkpointEvery = 5 * time.Second
	// maxUnconfirmed keeps an entry small, as every node reads it each second.
	maxUnconfirmed = 64
)

// Roll is what a roll call found.
type Roll struct {
	// Pending are the nodes that did not answer in time.
	Pending []*gwv1.Node
	// Unconfirmed are the runs, ended or not, of which other nodes could not confirm a remote stop.
	Unconfirmed []*gwv1.NodeRun
}

// Spread tells the fleet of every ending so far, and returns once each live node has applied them and
// their actions there are over. After an error, the endings spread by themselves once they can.
func (n *Node) Spread() (Roll, error) {
	if err := n.needLease(); err != nil {
		return Roll{}, err
	}
	for {
		before, _ := n.position()
		if err := n.share(n.ctx); err != nil {
			return Roll{}, unreachable(err)
		}
		roll, err := n.callRoll()
		if err != nil {
			return Roll{}, unreachable(err)
		}
		// After a new reading of the state, etcd may lack an ending that it had before.
		if after, _ := n.position(); after.loads == before.loads {
			return roll, nil
		}
	}
}

func (n *Node) callRoll() (Roll, error) {
	call, err := n.store.change(n.ctx, nil, etcd.OpPut(callKey, n.name))
	if err != nil {
		return Roll{}, err
	}
	called := n.Clock.Now()
	stopsBy := gwv1.Timestamp(called.Add(stopTime).Wall)
	// This is how the node finds out if etcd has just lost the others' entries.
	_, _ = n.catchUp()
	for pause := time.Millisecond; ; pause = min(pause+pause/8, answerTime/8) {
		nodes, err := n.store.liveNodes(n.ctx)
		if err != nil {
			return Roll{}, err
		}
		names := slices.Collect(maps.Keys(nodes))
		n.locked(func() {
			if called.Boot < n.lostAt.Add(stopTime).Boot {
				names = append(names, n.formerPeers...)
			}
		})
		slices.Sort(names)
		var roll Roll
		for _, name := range slices.Compact(names) {
			if name == n.name {
				continue
			}
			node, live := nodes[name]
			if node.GetAnswered() < call.Header.Revision {
				roll.Pending = append(roll.Pending, &gwv1.Node{Name: name, Live: live, StopsBy: stopsBy})
			}
			for _, id := range node.GetUnconfirmedRunIds() {
				roll.Unconfirmed = append(roll.Unconfirmed, &gwv1.NodeRun{Node: name, RunId: id})
			}
		}
		if len(roll.Pending) == 0 || n.since(called) > answerTime || !sleep(n.ctx, pause) {
			return roll, nil
		}
	}
}

// writeLoop shares what no admin's call has shared, answers roll calls and publishes checkpoints. What
// fails is tried again at the next tick.
func (n *Node) writeLoop() {
	tick := time.NewTicker(renewEvery)
	defer tick.Stop()
	var published uint64
	var publishedAt time.Time
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-tick.C:
		case <-n.wakeWriter:
		}
		at, _ := n.position()
		if at.loads == 0 || n.leaseID() == 0 {
			continue
		}
		err := n.share(n.ctx)
		if err == nil && at.call > n.answered.Load() {
			n.answer(at.call)
			if n.answered.Load() == at.call {
				published = 0 // The answer may be to an etcd that has lost the last checkpoint.
			}
		}
		if _, records := n.Log.Checkpoint(); err == nil && records != published && time.Since(publishedAt) >= checkpointEvery {
			published, err = n.publish(n.ctx)
			if published > 0 {
				publishedAt = time.Now()
			}
		}
		n.note(&n.shareErr, err, "the fleet could not be told what this node knows")
	}
}

// answer says that the node has applied all before a roll call, once the ended runs' actions are over.
func (n *Node) answer(call int64) {
	ctx, cancel := context.WithTimeout(n.ctx, answerTime)
	defer cancel()
	// An ending that the log cannot take holds all the same: after a restart the node first reads it from etcd.
	_ = n.Runs.Ended().Wait(ctx)
	if ctx.Err() != nil {
		return
	}
	sameHistory := etcd.Compare(etcd.ModRevision(callKey), ">", call-1)
	own := &gwv1.SharedNode{Holder: n.holder, Answered: call}
	n.locked(func() { own.UnconfirmedRunIds = slices.Clone(n.unconfirmed) })
	answer := put(nodePrefix+n.name, own, etcd.WithIgnoreLease())
	if reply, err := n.store.txn(n.ctx, []etcd.Cmp{n.registered(), sameHistory}, answer); err == nil && reply.Succeeded {
		n.answered.Store(call)
	}
}

// NoteUnconfirmedStop has the node's answers say that a remote command of the run may still be running.
func (n *Node) NoteUnconfirmedStop(runID string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.unconfirmed = append(slices.DeleteFunc(n.unconfirmed, func(id string) bool { return id == runID }), runID)
	n.unconfirmed = n.unconfirmed[max(0, len(n.unconfirmed)-maxUnconfirmed):]
}

// registered holds while the entry under this node's name is its own.
func (n *Node) registered() etcd.Cmp {
	return etcd.Compare(etcd.LeaseValue(nodePrefix+n.name), "=", n.leaseID())
}

// Nodes lists the live nodes and those that have been. Without etcd it knows only of this one.
func (n *Node) Nodes() (list []*gwv1.Node) {
	live := map[string]bool{}
	if n.Runs.Leased() {
		ctx, cancel := context.WithTimeout(n.ctx, attemptTime)
		defer cancel()
		published, _, _ := n.store.list(ctx, checkpointPrefix)
		for _, kv := range published {
			name, _, _ := strings.Cut(string(kv.Key[len(checkpointPrefix):]), "/")
			live[name] = false
		}
		nodes, err := n.store.liveNodes(ctx)
		if err != nil {
			clear(live)
		}
		for name := range nodes {
			live[name] = true
		}
	}
	live[n.name] = n.Runs.Leased()
	for _, name := range slices.Sorted(maps.Keys(live)) {
		list = append(list, &gwv1.Node{Name: printable.UTF8([]byte(name)), Live: live[name], Self: name == n.name})
	}
	return list
}
