package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"gw/cmd/gw/internal/launch"
	"gw/gateway"
	"gw/gateway/client"
)

// homeWait is how long to wait for a home that is open but not served: by another command, or by a
// daemon that is starting or stopping.
const homeWait = 20 * time.Second

// adminOrOffline is admin for commands that also work on the home of a daemon that is not running.
func (a *app) adminOrOffline(body func(context.Context, *client.Client, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if err := a.admin(body)(command, args); !notRunning(err) || a.outsideHome() {
			return err
		}
		_, err := a.offline(gateway.Options{}, body, command, args)
		return err
	}
}

// offline opens the home in this process, and runs body on it. If a daemon has come up meanwhile, body
// runs on that instead, and served is true.
func (a *app) offline(options gateway.Options, body func(context.Context, *client.Client, []string) error, command *cobra.Command, args []string) (served bool, err error) {
	g, err := a.openGateway(command.Context(), options)
	if errors.Is(err, gateway.ErrHomeInUse) {
		return true, a.admin(body)(command, args)
	}
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, g.Close()) }()
	conn, stop, err := g.ServeOffline()
	if err != nil {
		return false, err
	}
	defer stop()
	return false, connected(func() (*client.Client, error) { return client.Over(conn) }, body)(command, args)
}

// openGateway readies this process to hold secrets, and opens the home. The error is gateway.ErrHomeInUse
// only if a daemon serves it.
func (a *app) openGateway(ctx context.Context, options gateway.Options) (*gateway.Gateway, error) {
	// No core file, and no reading of this process's memory by its own user.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, err
	}
	// net/http logs an upstream's stray bytes there, cut short, where no redactor could know them.
	log.SetOutput(io.Discard)
	dir, err := a.home()
	if err != nil {
		return nil, err
	}
	options.Home, options.Version = dir, version()
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		g, err := gateway.Open(options)
		if !errors.Is(err, gateway.ErrHomeInUse) {
			return g, err
		}
		served, dialErr := launch.Connect(ctx, dir)
		switch {
		case dialErr == nil:
			return nil, errors.Join(err, served.Close())
		case !notRunning(dialErr):
			return nil, dialErr
		case time.Since(start) > homeWait:
			return nil, fmt.Errorf("the gateway is not running, but another command, such as `gw backup`, has had %s open for %v; end that command, and repeat this", dir, homeWait)
		}
	}
}
