package gateway

import (
	"cmp"
	"context"
	"slices"

	"gw/audit"
	"gw/gateway/config"
	"gw/gateway/internal/fleet"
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

func (g *Gateway) authority() authority {
	if g.fleet != nil {
		return g.fleet
	}
	return g.runs
}

func (g *Gateway) joinFleet(settings *config.Fleet) (err error) {
	g.fleet, err = fleet.Join(fleet.Options{
		Settings: settings, Home: string(g.options.Home), Runs: g.runs, Log: g.log, Clock: g.clock, Logger: g.logger,
	})
	return err
}

// inTouch says why the gateway is cut off from its fleet, if it is.
func (g *Gateway) inTouch() error {
	if g.fleet == nil {
		return nil
	}
	return g.fleet.Err()
}

// find looks a run up by its ID or token. Another node may have created it a moment ago.
func (g *Gateway) find(by func(string) (*runstate.Run, error), key string) (*runstate.Run, error) {
	run, err := by(key)
	if run != nil || err != nil || g.fleet == nil {
		return run, err
	}
	stale := g.fleet.Refresh()
	if run, err = by(key); run != nil {
		return run, nil
	}
	return nil, cmp.Or(err, stale)
}

// expireAll ends the runs that this gateway knows at once, and then those that it had not yet heard of.
func (g *Gateway) expireAll(ctx context.Context, order runstate.Order) (*gwv1.Ending, error) {
	ending := g.runs.EndAll(order)
	if g.fleet == nil {
		return g.report(ctx, ending)
	}
	stale := g.fleet.Refresh()
	ending.Add(g.runs.EndAll(order))
	report, err := g.report(ctx, ending)
	noteLeftOut(report, stale)
	return report, err
}

// noteLeftOut is for an ending whose runs were looked up without the fleet.
func noteLeftOut(report *gwv1.Ending, stale error) {
	if stale != nil {
		report.NotShared = "runs that this node has not heard of are left out, so repeat this on another node: " + stale.Error()
	}
}

// spread takes an ending to the other nodes, and reports where it fell short there.
func (g *Gateway) spread(ending *runstate.Ending, report *gwv1.Ending) {
	roll, err := g.fleet.Spread()
	if err != nil {
		report.NotShared = err.Error()
	}
	report.PendingNodes = roll.Pending
	report.UnconfirmedElsewhere = slices.DeleteFunc(roll.Unconfirmed, func(left *gwv1.NodeRun) bool {
		return !slices.ContainsFunc(ending.Runs, func(run *runstate.Run) bool { return run.ID() == left.GetRunId() })
	})
}

// FleetCheckpoints fetches the checkpoints that the configured node has published to its fleet.
func FleetCheckpoints(ctx context.Context, settings *config.Fleet) ([]audit.Checkpoint, error) {
	return fleet.Checkpoints(ctx, settings)
}
