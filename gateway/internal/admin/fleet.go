package admin

import (
	"context"
	"slices"

	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

// authority is what grants: the registry, or in a fleet the node, which needs etcd for it. What takes
// authority away always goes to the registry first.
type authority interface {
	Create(*gwv1.RunCreated) (*runstate.Run, error)
	Extend(*runstate.Run, *gwv1.Deadline, *gwv1.Caller) error
	Unlock(*gwv1.Caller) error
}

func (a *Admin) authority() authority {
	if a.fleet != nil {
		return a.fleet
	}
	return a.runs
}

// expireAll ends the runs that this gateway knows at once, and then those that it had not yet heard of.
func (a *Admin) expireAll(ctx context.Context, order runstate.Order) *gwv1.Ending {
	ending := a.runs.EndAll(order)
	if a.fleet == nil {
		return a.report(ctx, ending)
	}
	stale := a.fleet.Refresh()
	ending.Add(a.runs.EndAll(order))
	report := a.report(ctx, ending)
	noteLeftOut(report, stale)
	return report
}

// noteLeftOut is for an ending whose runs were looked up without the fleet.
func noteLeftOut(report *gwv1.Ending, stale error) {
	if stale != nil {
		report.NotShared = "runs that this node has not heard of are left out, so repeat this on another node: " + stale.Error()
	}
}

// spread takes an ending to the other nodes, and reports where it fell short there.
func (a *Admin) spread(ending *runstate.Ending, report *gwv1.Ending) {
	roll, err := a.fleet.Spread()
	if err != nil {
		report.NotShared = err.Error()
	}
	report.PendingNodes = roll.Pending
	report.UnconfirmedElsewhere = slices.DeleteFunc(roll.Unconfirmed, func(left *gwv1.NodeRun) bool {
		return !slices.ContainsFunc(ending.Runs, func(run *runstate.Run) bool { return run.ID() == left.GetRunId() })
	})
}
