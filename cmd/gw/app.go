package main

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"gw/cmd/gw/internal/launch"
	"gw/gateway/client"
	"gw/gateway/home"
	gwv1 "gw/proto/gw/v1"
)

// app is what every command shares.
type app struct {
	homeFlag string
	json     bool
	// started is true once the command line has been accepted.
	started bool
}

func (a *app) home() (home.Dir, error) { return home.Find(a.homeFlag) }

// withJSON gives a command that prints data its --json flag.
func (a *app) withJSON(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVar(&a.json, "json", false, "print JSON, one object a line")
	return command
}

func hasToken() bool { return os.Getenv("GW_RUN_TOKEN") != "" }

// dial connects as the run whose token is in the environment, and otherwise as an admin.
func (a *app) dial() (*client.Client, error) {
	if hasToken() {
		return client.FromEnv()
	}
	return a.dialAdmin()
}

// dialAdmin connects to the admin socket. The error is client.ErrNotRunning if there is no daemon.
func (a *app) dialAdmin() (*client.Client, error) {
	if hasToken() {
		return nil, gwv1.Errorf(gwv1.Reason_REASON_UNAUTHENTICATED,
			"this command is for admins, and GW_RUN_TOKEN makes gw act as a run; use a shell without it")
	}
	if a.outsideHome() {
		return client.Dial(os.Getenv("GW_ADMIN_SOCKET"), "")
	}
	dir, err := a.home()
	if err != nil {
		return nil, err
	}
	return launch.Connect(context.Background(), dir)
}

func (a *app) adminSocket() (string, error) {
	if a.outsideHome() {
		return os.Getenv("GW_ADMIN_SOCKET"), nil
	}
	dir, err := a.home()
	return dir.AdminSocket(), err
}

// outsideHome reports whether the admin has named a socket and no home.
func (a *app) outsideHome() bool { return os.Getenv("GW_ADMIN_SOCKET") != "" && a.homeFlag == "" }

// admin makes the body of a command that needs the daemon's admin socket.
func (a *app) admin(body func(ctx context.Context, gw *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return connected(a.dialAdmin, body)
}

func connected(dial func() (*client.Client, error), body func(context.Context, *client.Client, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		gw, err := dial()
		if err != nil {
			return err
		}
		defer gw.Close()
		return body(command.Context(), gw, args)
	}
}

// runID is the run that a command acts for: its --run flag, or GW_RUN_ID.
func runID(flag string) (string, error) {
	id := cmp.Or(flag, os.Getenv("GW_RUN_ID"))
	if id == "" && !hasToken() {
		return "", usageError("no run is named: pass --run ID, or set the variables that `gw runs create --env` prints")
	}
	return id, nil
}

func notRunning(err error) bool { return errors.Is(err, client.ErrNotRunning) }
