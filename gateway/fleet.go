package gateway

import (
	"context"

	"gw/audit"
	"gw/gateway/config"
	"gw/gateway/internal/fleet"
)

func (g *Gateway) joinFleet(settings *config.Fleet) (err error) {
	g.fleet, err = fleet.Join(fleet.Options{
		Settings: settings, Home: string(g.options.Home), Runs: g.runs, Log: g.log, Clock: g.clock, Logger: g.logger,
	})
	return err
}

func (g *Gateway) refreshFleet() error {
	if g.fleet == nil {
		return nil
	}
	return g.fleet.Refresh()
}

// FleetCheckpoints fetches the checkpoints that the configured node has published to its fleet.
func FleetCheckpoints(ctx context.Context, settings *config.Fleet) ([]audit.Checkpoint, error) {
	return fleet.Checkpoints(ctx, settings)
}
