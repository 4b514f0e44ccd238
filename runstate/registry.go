// Package runstate keeps runs: their states, deadlines and tokens, and what they have in flight.
//
// One lock orders admitting an action against ending its run. Each queues its record while it holds
// that lock, so the log has them in the order in which they took effect. The lock is never held
// across I/O. What grants authority takes effect once it is durable; what takes authority away takes
// effect at once.
package runstate

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"gw/audit"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate/alarm"
)

// MaxTTL is the longest that a run can be given at once.
const MaxTTL = 366 * 24 * time.Hour

// ErrExists means that the ID has been used. An ID names one run for ever.
var ErrExists = errors.New("a run ID can be used only once")

// Events are told what an operator may want to know. They are called under the lock and must not block.
type Events struct {
	DeadlineNear func(*Run, *gwv1.RunState)
	// BudgetNear is told when a run and its descendants pass 80% of its model tokens.
	BudgetNear func(run *Run, state *gwv1.RunState, used, limit uint64)
	// LateAttempt is the first attempt of a run after its end.
	LateAttempt func(*gwv1.Attempt)
}

// Registry holds the active runs, and the ended ones that were asked for lately. The log has the rest.
type Registry struct {
	log     *audit.Log
	clock   Clock
	events  Events
	wake    chan struct{}
	stop    chan struct{}
	watcher sync.WaitGroup

	// evictions grows, under mu, when ended runs leave memory. What was read from the log before that may be
	// older than such a run's end, and must be read again.
	evictions atomic.Uint64

	mu      sync.Mutex
	runs    map[string]*Run
	byToken map[TokenHash]*Run
	active  map[*Run]struct{}
	// crowded is true from when a run comes into memory beside too many ended ones, until there are fewer.
	crowded bool
	// cutOff are the ended runs in memory that had actions in flight, and lastEnded is the one whose record comes last.
	cutOff    map[*Run]struct{}
	lastEnded *Run
	// nextDue is no later than the next deadline or warning.
	nextDue Instant
	// lockdown is the last change of the lockdown that took effect, or nil.
	lockdown *gwv1.LockdownChanged
	// lockdowns counts them, so that a create or an unlock can tell that one overtook it.
	lockdowns   uint64
	suspensions map[gwv1.Reason]*gwv1.Error
	inFlight    int
	strangers   map[int64]*allowance
	orphans     allowance
	counted     *tally
	fleet       membership
}

// Open loads the active runs from the log, ends those that are overdue, and starts watching deadlines.
func Open(log *audit.Log, clock Clock, events Events) (*Registry, error) {
	timer, err := alarm.New()
	if err != nil {
		return nil, err
	}
	r := &Registry{
		log: log, clock: clock, events: events,
		wake: make(chan struct{}, 1), stop: make(chan struct{}),
		runs: map[string]*Run{}, byToken: map[TokenHash]*Run{}, active: map[*Run]struct{}{}, cutOff: map[*Run]struct{}{},
		suspensions: map[gwv1.Reason]*gwv1.Error{}, strangers: map[int64]*allowance{},
		lockdown: log.Lockdown(), fleet: membership{leaseEnd: never},
	}
	active := map[string]*gwv1.RunState{}
	for _, state := range log.RecentRuns() {
		if state.Ended == nil {
			active[state.GetCreated().GetRunId()] = state
		}
	}
	var load func(id string)
	load = func(id string) {
		if state := active[id]; state != nil {
			delete(active, id)
			load(state.GetCreated().GetParent())
			r.load(state, 0)
		}
	}
	for id := range active {
		load(id)
	}
	r.fireDeadlines()
	if r.lockdown.GetLocked() {
		// A crash may have come between the lockdown's record and those of its endings.
		r.EndAll(Order{Cause: gwv1.EndCause_END_CAUSE_LOCKDOWN})
	}
	r.watcher.Go(func() { r.watch(timer) })
	return r, nil
}

// Close stops watching deadlines, and queues the counts of refusals. The log stays open.
func (r *Registry) Close() {
	close(r.stop)
	r.watcher.Wait()
	r.FlushCounts()
}

// Create records a run and returns it once it can act.
func (r *Registry) Create(created *gwv1.RunCreated) (*Run, error) {
	if err := r.MayCreate(created.GetRunId()); err != nil {
		return nil, err
	}
	run, err := r.Adopt(&gwv1.RunState{Created: created, CreatedAt: r.clock.Now().Wall, Deadline: created.GetDeadline()})
	if err != nil {
		return nil, err
	}
	return run, run.Overtaken()
}

// MayCreate says why no run of this name can be created now.
func (r *Registry) MayCreate(id string) error {
	if r.LastLockdown().GetLocked() {
		return lockedDown()
	}
	used, err := r.Peek(id)
	if used != nil {
		return Exists(id)
	}
	return err
}

// Exists is the refusal of an ID that has been used.
func Exists(id string) error {
	return fmt.Errorf("run %s exists, and %w; choose another", id, ErrExists)
}

// Overtaken is the refusal of a new run that a lockdown, or its parent's end, ended while it was being created.
func (run *Run) Overtaken() error {
	switch state, _ := run.State(); state.GetEnded().GetCause() {
	case gwv1.EndCause_END_CAUSE_LOCKDOWN:
		return lockedDown()
	case gwv1.EndCause_END_CAUSE_PARENT:
		return run.endedError()
	}
	return nil
}

// Adopt records a run that the log does not know. One that has already ended, or that meets a
// lockdown, is ended before anybody can find it.
func (r *Registry) Adopt(state *gwv1.RunState) (*Run, error) {
	created := state.GetCreated()
	evictions := r.evictions.Load()
	used, err := r.log.Run(created.GetRunId())
	if err != nil {
		return nil, Unrecordable(err)
	}

	r.mu.Lock()
	if r.evictions.Load() != evictions {
		r.mu.Unlock()
		return r.Adopt(state)
	}
	if used != nil || r.runs[created.GetRunId()] != nil {
		r.mu.Unlock()
		return nil, Exists(created.GetRunId())
	}
	locked, lockdowns := r.lockdown.GetLocked(), r.lockdowns
	run := r.insert(&gwv1.RunState{Created: created, CreatedAt: state.GetCreatedAt(), Deadline: created.GetDeadline()})
	commit := r.log.Append(&gwv1.Record{Time: state.GetCreatedAt(), Event: &gwv1.Record_RunCreated{RunCreated: created}})
	r.mu.Unlock()

	err = commit.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	defer close(run.ready)
	if err != nil {
		run.unrecorded = true
		r.forget(run)
		return nil, Unrecordable(err)
	}
	switch ended := state.GetEnded(); {
	case ended != nil:
		r.end(run, r.clock.Now(), Order{Cause: ended.GetCause(), Note: ended.GetNote(), By: ended.GetBy(), at: ended.GetEndedAt()})
	case locked || r.lockdowns != lockdowns:
		r.end(run, r.clock.Now(), Order{Cause: gwv1.EndCause_END_CAUSE_LOCKDOWN})
	default:
		r.begin(run)
	}
	return run, nil
}

// Extend moves an active run's deadline later.
func (r *Registry) Extend(run *Run, deadline *gwv1.Deadline, by *gwv1.Caller) error {
	r.mu.Lock()
	now := r.clock.Now()
	r.checkClock(run, now)
	if run.ended != nil {
		defer r.mu.Unlock()
		return run.endedError()
	}
	if deadline.GetWall() <= run.promised {
		defer r.mu.Unlock()
		return fmt.Errorf("run %s already has %s left; give a longer time, or end it with `gw runs expire`",
			run.ID(), time.Duration(run.promised-now.Wall).Round(time.Second))
	}
	if err := run.withinParent(deadline, now); err != nil {
		r.mu.Unlock()
		return err
	}
	run.promised = deadline.GetWall()
	extended := &gwv1.RunExtended{RunId: run.ID(), Deadline: deadline, By: by}
	commit := r.log.Append(&gwv1.Record{Time: now.Wall, Event: &gwv1.Record_RunExtended{RunExtended: extended}})
	r.mu.Unlock()

	err := commit.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		if run.promised == deadline.GetWall() {
			run.promised = run.deadline.Wall
		}
		return Unrecordable(err)
	}
	if run.ended != nil {
		return run.endedError()
	}
	if deadline.GetWall() > run.deadline.Wall {
		run.setDeadline(deadline)
		r.activate(run)
		run.announce()
	}
	return nil
}

// ByID returns the run with this name, or nil.
func (r *Registry) ByID(id string) (*Run, error) {
	return r.find(func() *Run { return r.runs[id] }, func() (*gwv1.RunState, error) { return r.log.Run(id) })
}

// ByToken returns the run that was given this token, or nil. An ended run's token still identifies it.
func (r *Registry) ByToken(token string) (*Run, error) {
	hash := HashToken(token)
	return r.find(func() *Run { return r.byToken[hash] }, func() (*gwv1.RunState, error) { return r.log.RunByToken(hash[:]) })
}

// Summary is the registry at a glance.
type Summary struct {
	Active, InFlight int
	LockedDown       bool
}

// Summary counts what is active.
func (r *Registry) Summary() Summary {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Summary{Active: len(r.active), InFlight: r.inFlight, LockedDown: r.lockdown.GetLocked()}
}

func (r *Registry) find(inMemory func() *Run, inLog func() (*gwv1.RunState, error)) (*Run, error) {
	r.mu.Lock()
	run, evictions := inMemory(), r.evictions.Load()
	if run != nil && run.ended != nil {
		run.lastUsed = r.clock.Now().Boot
	}
	r.mu.Unlock()
	if run == nil {
		state, err := inLog()
		if err != nil {
			return nil, Unrecordable(err)
		}
		if state == nil {
			return nil, nil
		}
		if run = r.load(state, evictions); run == nil {
			return r.find(inMemory, inLog)
		}
	}
	<-run.ready
	if run.unrecorded {
		return nil, nil
	}
	return run, nil
}

// load brings a recorded run into memory, unless it got there first. It returns nil if state may be out of date.
func (r *Registry) load(state *gwv1.RunState, evictions uint64) *Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	if run := r.runs[state.GetCreated().GetRunId()]; run != nil || r.evictions.Load() != evictions {
		return run
	}
	run := r.insert(state)
	close(run.ready)
	if run.ended == nil {
		r.begin(run)
	}
	return run
}

func (r *Registry) insert(state *gwv1.RunState) *Run {
	counts := state.GetCounts()
	run := &Run{
		registry: r, created: state.GetCreated(), createdAt: state.GetCreatedAt(), ended: state.GetEnded(),
		parent: r.runs[state.GetCreated().GetParent()],
		ready:  make(chan struct{}), changed: make(chan struct{}), lastUsed: r.clock.Now().Boot,
		started: counts.GetStarted() + counts.GetDescendantsStarted(), modelTokens: counts.GetModelTokens() + counts.GetDescendantsModelTokens(),
		refusals: allowance{used: counts.GetRefused()}, sawLate: counts.GetRefusedAfterEnd() > counts.GetQuietAfterEnd(),
	}
	if run.parent != nil {
		run.depth = run.parent.depth + 1
	}
	run.setDeadline(state.GetDeadline())
	run.promised = run.deadline.Wall
	if run.ended != nil {
		run.refusals.used = counts.GetRefusedAfterEnd()
	}
	r.crowded = r.crowded || len(r.runs)-len(r.active) > maxEnded
	r.runs[run.ID()] = run
	r.byToken[TokenHash(run.created.GetTokenHash())] = run
	r.rouse()
	return run
}

func (r *Registry) forget(run *Run) {
	delete(r.runs, run.ID())
	delete(r.cutOff, run)
	if run.parent != nil {
		delete(run.parent.children, run)
	}
	delete(r.byToken, TokenHash(run.created.GetTokenHash()))
}

// Unrecordable is the refusal of something that the log cannot take. The log's errors name their cause and its fix.
func Unrecordable(err error) *gwv1.Error {
	return gwv1.Errorf(gwv1.Reason_REASON_AUDIT_UNAVAILABLE, "%v", err)
}

func lockedDown() *gwv1.Error {
	return gwv1.Errorf(gwv1.Reason_REASON_LOCKED_DOWN, "the gateway creates no runs until an admin runs `gw unlock`")
}
