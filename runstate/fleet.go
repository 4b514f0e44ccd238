package runstate

import (
	"maps"
	"slices"

	gwv1 "gw/proto/gw/v1"
)

// ErrNoLease is what actions are told by a node of a fleet whose lease has run out.
var ErrNoLease = gwv1.Errorf(gwv1.Reason_REASON_FLEET_UNREACHABLE,
	"this node is out of touch with its fleet, so it cannot tell which runs may act; retry, and see `gw status` for the cause")

// membership is the registry's side of a fleet. A gateway that stands alone has a lease that never ends.
type membership struct {
	leaseEnd Instant
	// lapsed is true once the actions in flight have been cut off for this lease's end.
	lapsed  bool
	changed func(runID string)
}

// Join makes every action depend on a lease, which the registry does not yet hold. changed is told of
// each extension and ending. It is called under the lock and must not block.
func (r *Registry) Join(changed func(runID string)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fleet = membership{changed: changed}
}

// Lease lets runs act until end.
func (r *Registry) Lease(end Instant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fleet.leaseEnd, r.fleet.lapsed = end, false
	r.rouse()
}

// Leased reports whether the lease holds.
func (r *Registry) Leased() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.checkLease(r.clock.Now()) == nil
}

// checkLease cuts every action off if the lease has run out. Admissions and attempts call it
// themselves: a process that wakes from a pause must not act before a timer has fired.
func (r *Registry) checkLease(now Instant) *gwv1.Error {
	if !now.reached(r.fleet.leaseEnd) {
		return nil
	}
	if !r.fleet.lapsed {
		r.fleet.lapsed = true
		for _, flight := range r.flights() {
			flight.cut(ErrNoLease)
		}
	}
	return ErrNoLease
}

// Peek returns a run's state, or nil, without bringing the run into memory.
func (r *Registry) Peek(id string) (*gwv1.RunState, error) {
	r.mu.Lock()
	if run := r.runs[id]; run != nil {
		defer r.mu.Unlock()
		return run.state(), nil
	}
	r.mu.Unlock()
	state, err := r.log.Run(id)
	if err != nil {
		return nil, Unrecordable(err)
	}
	return state, nil
}

// Active returns the active run with this ID and token, or nil.
func (r *Registry) Active(id string, token TokenHash) *Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	run := r.byToken[token]
	if _, active := r.active[run]; !active || run.ID() != id {
		return nil
	}
	return run
}

// Ended is every ending so far that may not be complete, to be waited for.
func (r *Registry) Ended() *Ending {
	r.mu.Lock()
	defer r.mu.Unlock()
	ended := slices.Collect(maps.Keys(r.cutOff))
	if r.lastEnded != nil {
		ended = append(ended, r.lastEnded)
	}
	return r.endEach(Order{}, ended)
}

// Add makes another ending part of this one.
func (e *Ending) Add(other *Ending) {
	e.Runs, e.flights = append(e.Runs, other.Runs...), append(e.flights, other.flights...)
	e.CutOff += other.CutOff
}
