// Package barenode starts nodes of a fleet that have no doors, so that one process can hold a hundred.
package barenode

import (
	"log/slog"

	"gw/audit"
	"gw/gateway/config"
	"gw/gateway/fleettest"
	"gw/gateway/internal/fleet"
	"gw/runstate"
)

// Node is a member of a fleet.
type Node = fleet.Node

// Join starts a node inside this process, with its own connections to the cluster.
func Join(cluster *fleettest.Cluster, name, home string, runs *runstate.Registry, log *audit.Log, clock runstate.Clock) (*Node, error) {
	settings := &config.Fleet{Node: name}
	for _, address := range cluster.Addresses() {
		settings.Endpoints = append(settings.Endpoints, "http://"+address)
	}
	return fleet.Join(fleet.Options{Settings: settings, Home: home, Runs: runs, Log: log, Clock: clock, Logger: slog.New(slog.DiscardHandler)})
}
