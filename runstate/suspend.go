package runstate

import (
	"context"

	gwv1 "gw/proto/gw/v1"
)

// Suspend refuses every run's actions with cause until Resume, and cuts off those that are not yet
// admitted. It ends no run.
func (r *Registry) Suspend(cause *gwv1.Error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.suspensions[cause.Reason] = cause
	for _, flight := range r.flights() {
		if !flight.admitted {
			flight.cut(cause)
		}
	}
}

// Resume lifts the suspension that has this reason.
func (r *Registry) Resume(reason gwv1.Reason) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.suspensions, reason)
}

// CutAll cuts off every action in flight.
func (r *Registry) CutAll(cause *gwv1.Error) {
	for _, flight := range r.inFlightNow() {
		flight.cut(cause)
	}
}

// Recheck cuts off the actions that the rules no longer allow, and counts them.
func (r *Registry) Recheck() (cut int) {
	for _, flight := range r.inFlightNow() {
		if cause := flight.action.Recheck(); cause != nil {
			flight.cut(cause)
			cut++
		}
	}
	return cut
}

// Drain waits for the actions now in flight to leave, and reports whether they did before ctx ended.
func (r *Registry) Drain(ctx context.Context) bool {
	for _, flight := range r.inFlightNow() {
		select {
		case <-flight.done:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (r *Registry) inFlightNow() []*Flight {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.flights()
}

func (r *Registry) flights() []*Flight {
	flights := make([]*Flight, 0, r.inFlight)
	for _, run := range r.runs {
		for flight := range run.flights {
			flights = append(flights, flight)
		}
	}
	return flights
}
