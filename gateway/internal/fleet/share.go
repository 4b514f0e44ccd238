package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"

	etcd "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

const (
	// These keep a transaction within etcd's default limits of 128 operations and 1.5 MiB.
	runsAtOnce, bytesAtOnce = 64, 1 << 20
	// transactionsAtOnce share etcd's syncs, and reach each node together, so that they share its commits too.
	transactionsAtOnce = 16
)

func (n *Node) markUnshared(id string) { n.locked(func() { n.marks++; n.unshared[id] = n.marks }) }

// share gives etcd what this node knows and etcd does not.
func (n *Node) share(ctx context.Context) error {
	n.sharing.Lock()
	defer n.sharing.Unlock()
	if err := n.shareLockdown(ctx); err != nil {
		return err
	}
	var marks map[string]uint64
	n.locked(func() { marks = maps.Clone(n.unshared) })
	// Runs that end in the order of their creation cost the other nodes far fewer cache misses.
	ids := slices.SortedFunc(maps.Keys(marks), func(a, b string) int { return cmp.Compare(marks[a], marks[b]) })
	batches, ctx := errgroup.WithContext(ctx)
	batches.SetLimit(transactionsAtOnce)
	for batch := range slices.Chunk(ids, runsAtOnce) {
		batches.Go(func() error { return n.shareMarked(ctx, batch) })
	}
	return batches.Wait()
}

// shareMarked shares those of the runs that are still marked: another node may have shared some meanwhile.
func (n *Node) shareMarked(ctx context.Context, ids []string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	n.locked(func() {
		ids = slices.DeleteFunc(ids, func(id string) bool {
			_, marked := n.unshared[id]
			delete(n.unshared, id)
			return !marked
		})
	})
	err := n.shareRuns(ctx, ids)
	if err != nil {
		for _, id := range ids {
			n.markUnshared(id)
		}
	}
	return err
}

func (n *Node) shareLockdown(ctx context.Context) error {
	own := n.Runs.LastLockdown()
	shared := n.sharedLockdowns()[own.GetId()]
	if own == nil || shared != nil && (own.GetLocked() || !shared.GetLocked()) {
		return nil
	}
	key := lockdownPrefix + own.GetId()
	var conditions []etcd.Cmp
	if own.GetLocked() {
		// It may have been lifted without this node knowing yet.
		conditions = append(conditions, unchanged(key, 0))
	}
	_, err := n.store.change(ctx, conditions, put(key, &gwv1.LockdownChanged{Id: own.GetId(), Locked: own.GetLocked(), Note: own.GetNote(), By: n.exportCaller(own.GetBy())}))
	return err
}

// shareRuns reads the runs, and writes those of which it knows more unless another node changed one in between.
func (n *Node) shareRuns(ctx context.Context, ids []string) error {
	var reads []etcd.Op
	for _, id := range ids {
		reads = append(reads, etcd.OpGet(runPrefix+id))
	}
	for len(ids) > 0 {
		found, err := n.store.txn(ctx, nil, reads...)
		if err != nil {
			return err
		}
		var conditions []etcd.Cmp
		var writes []etcd.Op
		size := 0
		for i, id := range ids {
			var shared *gwv1.SharedRun
			var revision int64
			if kvs := found.Responses[i].GetResponseRange().GetKvs(); len(kvs) > 0 {
				shared, err = n.store.decodeRun(kvs[0])
				if err != nil {
					return err
				}
				revision = kvs[0].ModRevision
			}
			local, err := n.Runs.Peek(id)
			if err != nil {
				return err
			}
			if knowsMore(local, shared.GetState()) {
				write := n.putRun(local, shared.GetState())
				conditions, writes = append(conditions, unchanged(runPrefix+id, revision)), append(writes, write)
				size += len(write.ValueBytes())
			}
		}
		if half := len(ids) / 2; size > bytesAtOnce && half > 0 {
			return cmp.Or(n.shareRuns(ctx, ids[:half]), n.shareRuns(ctx, ids[half:]))
		}
		if len(writes) == 0 {
			break
		}
		if written, err := n.store.change(ctx, conditions, writes...); err != nil || written.Succeeded {
			return err
		}
	}
	return nil
}

// putRun writes what this node knows of a run over what etcd holds, which may be nil.
func (n *Node) putRun(local, shared *gwv1.RunState) etcd.Op {
	state := proto.CloneOf(local)
	if shared != nil {
		state.Created, state.CreatedAt = shared.GetCreated(), shared.GetCreatedAt()
		if !sameRun(local, shared) {
			state.Ended = &gwv1.RunEnded{Cause: clash.Cause, Note: clash.Note, EndedAt: n.Clock.Now().Wall}
		}
	}
	state.Counts, state.Created.Deadline, state.Created.By = nil, nil, n.exportCaller(state.Created.By)
	wrapChild(state.Created)
	state.Deadline = &gwv1.Deadline{Wall: max(local.GetDeadline().GetWall(), shared.GetDeadline().GetWall())}
	if state.Ended != nil {
		state.Ended.By = n.exportCaller(state.Ended.By)
	}
	return put(runPrefix+state.Created.GetRunId(), &gwv1.SharedRun{State: state, Node: n.name, WrittenAt: n.Clock.Now().Wall})
}

// exportCaller is a caller as other nodes are told of it.
func (n *Node) exportCaller(by *gwv1.Caller) *gwv1.Caller {
	named := &gwv1.Caller{Node: n.name}
	proto.Merge(named, by)
	return named
}

// Create claims the run's ID in etcd, and returns the run once it has come back from there into the log.
func (n *Node) Create(created *gwv1.RunCreated) (*runstate.Run, error) {
	id := created.GetRunId()
	if n.Runs.LastLockdown().GetLocked() {
		_ = n.Refresh() // Another node may just have lifted it.
	}
	if err := n.Runs.MayCreate(id); err != nil {
		return nil, err
	}
	if err := n.needLease(); err != nil {
		return nil, err
	}
	if err := n.Log.Err(); err != nil {
		return nil, runstate.Unrecordable(err)
	}
	ours := &gwv1.RunState{Created: created, CreatedAt: n.Clock.Now().Wall, Deadline: created.GetDeadline()}
	// Compare token hashes to learn which creator won. The transaction may have been retried, so its result does not say.
	stale, err := n.claim(id, n.putRun(ours, nil))
	if err != nil {
		return nil, unreachable(err)
	}
	run, err := n.Runs.ByID(id)
	if run == nil {
		return nil, cmp.Or(err, stale, unreachable(errLost))
	}
	if state, _ := run.State(); !sameRun(state, ours) {
		return nil, runstate.Exists(id)
	}
	return run, run.Overtaken()
}

// Extend moves a run's deadline here, and returns once the live nodes have followed.
func (n *Node) Extend(run *runstate.Run, deadline *gwv1.Deadline, by *gwv1.Caller) error {
	if state, _ := run.State(); state.GetEnded() == nil {
		if err := n.needLease(); err != nil {
			return err
		}
	}
	if err := n.Runs.Extend(run, deadline, by); err != nil {
		return err
	}
	if _, err := n.Spread(); err != nil {
		return gwv1.Errorf(gwv1.Reason_REASON_FLEET_UNREACHABLE, "the run ends at its old deadline unless this node reaches its fleet by then: %v", err)
	}
	return nil
}

// Unlock lifts every lockdown of the fleet.
func (n *Node) Unlock(by *gwv1.Caller) error {
	if err := n.needLease(); err != nil {
		return err
	}
	// A node that never sees a lockdown in force must still learn of the endings that it caused.
	for range 2 {
		if err := n.share(n.ctx); err != nil {
			return unreachable(err)
		}
		if _, err := n.catchUp(); err != nil {
			return unreachable(err)
		}
	}
	for id, lockdown := range n.sharedLockdowns() {
		if lockdown.GetLocked() {
			if _, err := n.store.change(n.ctx, nil, put(lockdownPrefix+id, &gwv1.LockdownChanged{Id: id, By: n.exportCaller(by)})); err != nil {
				return unreachable(err)
			}
		}
	}
	return n.sync()
}
