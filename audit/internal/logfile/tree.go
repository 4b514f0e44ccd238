package logfile

import (
	"fmt"
	"slices"

	"github.com/google/uuid"

	gwv1 "gw/proto/gw/v1"
)

// maxAncestors bounds the walk up a run's parents, which a forged log could make a circle.
const maxAncestors = 64

// mayAct fails unless the run and all its ancestors are active at that time.
func (s *State) mayAct(id string, now int64) error {
	for range maxAncestors + 1 {
		r, err := s.knownRun(id)
		switch {
		case err != nil:
			return err
		case r.Ended != nil:
			return fmt.Errorf("%w: run %q", ErrStartedAfterEnd, id)
		case now > r.Deadline.GetWall():
			return fmt.Errorf("%w: the deadline of run %q had passed", ErrStartedAfterEnd, id)
		case r.Created.Parent == "":
			return nil
		}
		id = r.Created.Parent
	}
	return fmt.Errorf("the run has more than %d ancestors", maxAncestors)
}

// lineage appends the run and its ancestors, as far as the file knows them.
func (s *State) lineage(runs []*run, id string) ([]*run, error) {
	for id != "" && len(runs) <= maxAncestors {
		r, err := s.findRun(id)
		if r == nil {
			return runs, err
		}
		runs, id = append(runs, r), r.Created.Parent
	}
	return runs, nil
}

func (s *State) create(created *gwv1.RunCreated, now int64) error {
	ancestors, err := s.lineage(nil, created.GetParent())
	if err == nil {
		err = s.addRun(&gwv1.RunState{Created: created, CreatedAt: now, Deadline: created.GetDeadline()})
	}
	if err != nil {
		return err
	}
	for _, r := range ancestors {
		s.change(r).Counts.Descendants++
	}
	return nil
}

// charge counts what a run used, also for its ancestors. Those that have ended count it too: a call that
// their end cut off reports its usage afterwards.
func (s *State) charge(id string, started, tokens uint64) error {
	runs, err := s.lineage(make([]*run, 0, 16), id)
	if err != nil || len(runs) == 0 {
		return err
	}
	s.change(runs[0]).Counts.Started += started
	runs[0].Counts.ModelTokens += tokens
	for _, r := range runs[1:] {
		s.change(r).Counts.DescendantsStarted += started
		r.Counts.DescendantsModelTokens += tokens
	}
	return nil
}

// report takes in a running action's total. A carried one was counted in its own file.
func (s *State) report(reported *gwv1.UsageReported, carried bool) error {
	id, _ := uuid.FromBytes(reported.GetActionId())
	action := s.Running[id]
	if action == nil {
		return fmt.Errorf("action %s reports its usage, but it is not running", id)
	}
	if carried {
		action.Usage = reported.Usage
	}
	return s.use(action, reported.Usage)
}

// use replaces an action's total, unless the new one is nil.
func (s *State) use(action *gwv1.RunningAction, total *gwv1.Usage) error {
	if total == nil {
		return nil
	}
	// The difference wraps around if the total fell, and adding it then subtracts.
	err := s.charge(action.RunId, 0, total.Tokens()-action.Usage.Tokens())
	if err == nil {
		action.Usage = total
	}
	return err
}

// Unfinished lists the runs that a rotation carries: those that are active, and those that have an action
// running, with their ancestors.
func (s *State) Unfinished() (ids []string, _ error) {
	for id, r := range s.Runs {
		if r.Ended == nil {
			ids = append(ids, id)
		}
	}
	for _, action := range s.Running {
		runs, err := s.lineage(nil, action.RunId)
		if err != nil {
			return nil, err
		}
		for _, r := range runs {
			ids = append(ids, r.Created.RunId)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}
