package runstate

import (
	"slices"
	"time"

	gwv1 "gw/proto/gw/v1"
	"gw/runstate/alarm"
)

const (
	// WarnBefore is how long before a deadline Events.DeadlineNear is told.
	WarnBefore = 5 * time.Minute
	// pollInterval is for a clock that is not the machine's.
	pollInterval = 20 * time.Millisecond
	// An ended run stays in memory for keepEnded after its last use, or for keepCrowded if others come while more than maxEnded are there.
	keepEnded   = 30 * time.Second
	keepCrowded = 250 * time.Millisecond
	maxEnded    = 1024
)

// watch sleeps until something is due, so that a quiet registry costs nothing.
func (r *Registry) watch(timer *alarm.Alarm) {
	defer timer.Close()
	var poll, crowding <-chan time.Time
	chores := time.Tick(keepEnded)
	if !r.clock.system {
		poll = time.Tick(pollInterval)
	}
	for {
		due, crowded := r.fireDeadlines()
		if r.clock.system {
			timer.Set(due.Wall, due.Boot)
		}
		if crowding == nil && crowded {
			crowding = time.After(keepCrowded)
		}
		select {
		case <-r.stop:
			return
		case <-chores:
			r.evict(keepEnded)
		case <-crowding:
			crowding = nil
			r.evict(keepCrowded)
		case <-timer.C:
		case <-poll:
		case <-r.wake:
		}
	}
}

// rouse has watch look again at what is due.
func (r *Registry) rouse() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// activate watches the run's deadline. A run that is given no more than WarnBefore gets no warning, and
// neither does a child that ends with its parent.
func (r *Registry) activate(run *Run) {
	run.warned = r.clock.Now().Until(run.deadline) <= WarnBefore || run.parent != nil && run.deadline.Wall == run.parent.deadline.Wall
	r.active[run] = struct{}{}
	r.nextDue = earliest(r.nextDue, run.due())
	r.rouse()
}

func (run *Run) due() Instant {
	if run.warned {
		return run.deadline
	}
	return run.deadline.Add(-WarnBefore)
}

// fireDeadlines ends the overdue runs, and returns when to call it next, and whether memory is crowded.
func (r *Registry) fireDeadlines() (next Instant, crowded bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.clock.Now()
	_ = r.checkLease(now) // For its cutting off.
	if now.reached(r.nextDue) {
		r.nextDue = never
		for run := range r.active {
			r.checkClock(run, now)
			if run.ended != nil {
				continue
			}
			if now.reached(run.due()) {
				run.warned = true
				if r.events.DeadlineNear != nil {
					r.events.DeadlineNear(run, run.state())
				}
			}
			r.nextDue = earliest(r.nextDue, run.due())
		}
	}
	next = r.nextDue
	if !r.fleet.lapsed {
		next = earliest(next, r.fleet.leaseEnd)
	}
	return next, r.crowded
}

// checkClock ends the run if its deadline has passed.
func (r *Registry) checkClock(run *Run, now Instant) {
	if run.ended != nil || !now.reached(run.deadline) {
		return
	}
	if run.parent != nil {
		r.checkClock(run.parent, now)
	}
	if run.ended == nil {
		r.end(run, now, Order{Cause: gwv1.EndCause_END_CAUSE_CLOCK})
	}
}

// evict forgets the ended runs that nobody has asked for lately, once the log knows that they ended.
func (r *Registry) evict(keep time.Duration) {
	var idle []*Run
	r.mu.Lock()
	now := r.clock.Now().Boot
	for _, run := range r.runs {
		if run.ended != nil && len(run.flights)+len(run.children) == 0 && now-run.lastUsed > int64(keep) {
			idle = append(idle, run)
		}
	}
	r.mu.Unlock()
	idle = slices.DeleteFunc(idle, func(run *Run) bool { return !r.endRecorded(run) })
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, run := range idle {
		r.forget(run)
		r.evictions.Add(1)
	}
	r.crowded = r.crowded && len(r.runs)-len(r.active) > maxEnded
}

func (r *Registry) endRecorded(run *Run) bool {
	if run.endCommit == nil || run.endCommit.Durable() {
		return true
	}
	state, err := r.log.Run(run.ID())
	return err == nil && state.GetEnded() != nil
}
