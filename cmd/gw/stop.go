package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"gw/cmd/gw/internal/launch"
	"gw/gateway"
	"gw/gateway/client"
	gwv1 "gw/proto/gw/v1"
)

func init() { register(newStopCommand) }

func newStopCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "stop",
		Short:   "Stop the daemon in good order; its runs go on when it is started again",
		Example: "  gw stop && gw init",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, args []string) error {
			err := client.ErrNotRunning
			if !hasToken() && !a.outsideHome() {
				err = a.stopHomesDaemon(command.Context())
			}
			// Without a daemon, dialling gives the same error as every other command.
			if notRunning(err) {
				err = a.admin(a.stopAsAdmin)(command, args)
			}
			if err == nil {
				fmt.Println("Stopped the gateway.")
			}
			return err
		},
	}
}

// stopHomesDaemon needs no answer from the daemon: whoever can enter the home is an admin.
func (a *app) stopHomesDaemon(ctx context.Context) error {
	dir, err := a.home()
	if err != nil {
		return err
	}
	if err := launch.Stop(func() (int, bool) { return launch.Find(ctx, dir) }); err != nil {
		return err
	}
	unprinted := dir.Path(gateway.UnprintedCheckpointFile)
	if _, err := os.Stat(unprinted); err == nil {
		tell("the daemon's stdout did not take its last checkpoint, so that is in %s until the next start prints it", unprinted)
	}
	return nil
}

func (a *app) stopAsAdmin(ctx context.Context, gw *client.Client, _ []string) error {
	// The daemon says who is an admin.
	if _, err := gw.Admin.GetStatus(ctx, &gwv1.GetStatusRequest{}); err != nil {
		return err
	}
	socket, err := a.adminSocket()
	if err != nil {
		return err
	}
	return launch.Stop(func() (int, bool) { return launch.ListeningOn(ctx, socket) })
}
