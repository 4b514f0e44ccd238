package runstate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"gw/audit"
	gwv1 "gw/proto/gw/v1"
)

// Order says why runs are to end, and who says so.
type Order struct {
	Cause gwv1.EndCause
	Note  []byte
	By    *gwv1.Caller
	// at is when the run's parent ended, or when it ended elsewhere if it was never active here.
	at int64
}

// Ending is a set of runs that can no longer act, and whose actions have been told to stop.
type Ending struct {
	Runs []*Run
	// CutOff is how many admitted actions they had in flight.
	CutOff int

	registry *Registry
	flights  []*Flight
	lockdown *audit.Commit
}

// End ends runs and their descendants. One that has already ended keeps its first ending.
func (r *Registry) End(order Order, runs ...*Run) *Ending {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.endEach(order, runs)
}

// EndAll ends every active run.
func (r *Registry) EndAll(order Order) *Ending {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.endEach(order, slices.Collect(maps.Keys(r.active)))
}

// Lockdown ends every active run, and refuses new ones until Unlock.
func (r *Registry) Lockdown(note []byte, by *gwv1.Caller) *Ending {
	return r.Impose(&gwv1.LockdownChanged{Locked: true, Note: note, By: by, Id: randomHex(8)})
}

// Impose is Lockdown for one that already has its ID.
func (r *Registry) Impose(lockdown *gwv1.LockdownChanged) *Ending {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lockdown = lockdown
	r.lockdowns++
	commit := r.appendLockdown(lockdown)
	order := Order{Cause: gwv1.EndCause_END_CAUSE_LOCKDOWN, Note: lockdown.GetNote(), By: lockdown.GetBy()}
	ending := r.endEach(order, slices.Collect(maps.Keys(r.active)))
	ending.lockdown = commit
	return ending
}

// LastLockdown is the last change of the lockdown, or nil. It may be ahead of the log.
func (r *Registry) LastLockdown() *gwv1.LockdownChanged {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lockdown
}

// Unlock lets runs be created again, once that is recorded.
func (r *Registry) Unlock(by *gwv1.Caller) error { return r.Lift(r.LastLockdown().GetId(), by) }

// Lift is Unlock for one lockdown. It fails if a newer one has come.
func (r *Registry) Lift(id string, by *gwv1.Caller) error {
	r.mu.Lock()
	if !r.lockdown.GetLocked() {
		r.mu.Unlock()
		return nil
	}
	if r.lockdown.GetId() != id {
		r.mu.Unlock()
		return lockedDown()
	}
	lockdowns, lifted := r.lockdowns, &gwv1.LockdownChanged{By: by, Id: id}
	commit := r.appendLockdown(lifted)
	r.mu.Unlock()
	if err := commit.Wait(); err != nil {
		return Unrecordable(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lockdowns != lockdowns {
		return lockedDown()
	}
	r.lockdown = lifted
	return nil
}

func (r *Registry) appendLockdown(change *gwv1.LockdownChanged) *audit.Commit {
	return r.log.Append(&gwv1.Record{Time: r.clock.Now().Wall, Event: &gwv1.Record_LockdownChanged{LockdownChanged: change}})
}

func (r *Registry) endEach(order Order, runs []*Run) *Ending {
	ending := &Ending{registry: r}
	now := r.clock.Now()
	// The deepest first, so that each run that is named gets the order's own cause. Then the oldest, as they lie in memory.
	named := map[*Run]bool{}
	for _, run := range slices.SortedStableFunc(slices.Values(runs), func(a, b *Run) int {
		return cmp.Or(b.depth-a.depth, cmp.Compare(a.createdAt, b.createdAt))
	}) {
		r.checkClock(run, now)
		if run.ended == nil {
			r.end(run, now, order)
		}
		named[run] = true
	}
	ending.Runs = slices.Clone(runs)
	for _, run := range runs {
		for _, below := range run.descendants(nil) {
			withIt := below.ended.GetCause() == gwv1.EndCause_END_CAUSE_PARENT && below.ended.GetEndedAt() == run.ended.GetEndedAt()
			if !named[below] && (withIt || len(below.flights) > 0) {
				ending.Runs, named[below] = append(ending.Runs, below), true
			}
		}
	}
	for _, run := range ending.Runs {
		for flight := range run.flights {
			if flight.admitted {
				ending.CutOff++
				ending.flights = append(ending.flights, flight)
			}
		}
	}
	return ending
}

func (r *Registry) end(run *Run, now Instant, order Order) {
	run.ended = &gwv1.RunEnded{RunId: run.ID(), Cause: order.Cause, EndedAt: now.Wall, Note: order.Note, By: order.By}
	if order.at != 0 {
		run.ended.EndedAt = order.at
	} else if order.Cause == gwv1.EndCause_END_CAUSE_CLOCK && now.reached(run.deadline) {
		run.ended.EndedAt = run.deadline.Wall
	}
	run.endCommit = r.log.Append(&gwv1.Record{Time: now.Wall, Event: &gwv1.Record_RunEnded{RunEnded: run.ended}})
	run.refusals, run.lastUsed, r.lastEnded = allowance{}, now.Boot, run
	if _, active := r.active[run]; active {
		run.countAbove(-1)
		delete(r.active, run)
	}
	run.kept.Store(nil)
	for flight := range run.flights {
		flight.cut(run.endedError())
		r.cutOff[run] = struct{}{}
	}
	run.announce()
	r.rouse()
	for child := range run.children {
		if child.deadline.Wall < run.ended.GetEndedAt() {
			r.checkClock(child, now)
		}
		if child.ended == nil {
			r.end(child, now, Order{Cause: gwv1.EndCause_END_CAUSE_PARENT, By: order.By, at: run.ended.GetEndedAt()})
		}
	}
}

// Wait returns once the runs' actions are over and the endings are durable. After an error the runs
// have still ended, but only until a restart.
func (e *Ending) Wait(ctx context.Context) error {
	recorded := make(chan error, 1)
	go func() { recorded <- e.wait() }()
	select {
	case err := <-recorded:
		return err
	case <-ctx.Done():
		return errors.New("the log's disk does not answer")
	}
}

func (e *Ending) wait() error {
	for _, flight := range e.flights {
		<-flight.done
	}
	for _, run := range e.Runs {
		// The log retries an ending that it could not write, so an old failure may have been mended.
		if run.endCommit != nil {
			if err := run.endCommit.Wait(); err != nil && !e.registry.endRecorded(run) {
				return err
			}
		}
	}
	if e.lockdown != nil {
		return e.lockdown.Wait()
	}
	return nil
}
