package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"gw/cmd/gw/internal/launch"
	"gw/gateway"
	"gw/gateway/client"
	gwv1 "gw/proto/gw/v1"
)

func init() { register(newServeCommand, newStopCommand, newReloadCommand) }

func newServeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway in the foreground",
		Long: "Run the gateway in the foreground. The first start creates the home, its keys and a commented gw.toml.\n" +
			"The log goes to stderr and checkpoints to stdout. HUP reloads gw.toml; TERM and INT stop it in good order.",
		Example: "  gw serve\n  gw serve --home /var/lib/gw >>checkpoints.txt",
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return a.serve(command.Context()) },
	}
}

func (a *app) serve(ctx context.Context) (err error) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	// A reader of the log that goes away must not take the daemon with it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	g, err := a.openGateway(gateway.Options{Log: os.Stderr, Checkpoints: os.Stdout})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.Close()) }()
	return g.Serve(ctx, func() {
		if _, err := daemon.SdNotify(true, daemon.SdNotifyReady); err != nil {
			g.Logger().Warn("systemd was not told that gw is ready", "error", err)
		}
		go g.TuneHeap(ctx)
		go reloadOn(ctx, hangups, g)
	})
}

// openGateway readies this process to hold secrets, and opens the home.
func (a *app) openGateway(options gateway.Options) (g *gateway.Gateway, err error) {
	// No core file, and no reading of this process's memory by its own user.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, err
	}
	// net/http logs an upstream's stray bytes there, cut short, where no redactor could know them.
	log.SetOutput(io.Discard)
	if options.Home, err = a.home(); err != nil {
		return nil, err
	}
	options.Version = version()
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if g, err = gateway.Open(options); !errors.Is(err, gateway.ErrHomeInUse) || time.Since(start) > homePatience {
			return g, err
		}
		if served, dialErr := client.Dial(options.Home.AdminSocket(), ""); dialErr == nil {
			return nil, errors.Join(err, served.Close())
		}
	}
}

// homePatience is how long to wait for a home that is open but not served: by another command, or by a
// daemon that is starting or stopping.
const homePatience = 20 * time.Second

func reloadOn(ctx context.Context, hangups <-chan os.Signal, g *gateway.Gateway) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
		}
		if reloaded, err := g.Reload(ctx, nil); err != nil {
			g.Logger().Error("gw.toml was not reloaded", "error", err)
		} else {
			g.Logger().Info("reloaded gw.toml", "cut_off", reloaded.GetCutOff(), "warnings", reloaded.GetWarnings())
		}
	}
}

func newStopCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "stop",
		Short:   "Stop the daemon in good order; its runs go on when it is started again",
		Example: "  gw stop && gw init",
		Args:    cobra.NoArgs,
		RunE: a.admin(func(ctx context.Context, gw *client.Client, _ []string) error {
			// The daemon says who is an admin.
			if _, err := gw.Admin.GetStatus(ctx, &gwv1.GetStatusRequest{}); err != nil {
				return err
			}
			socket, err := a.adminSocket()
			if err == nil {
				err = launch.Stop(ctx, socket)
			}
			if err == nil {
				fmt.Println("Stopped the gateway.")
			}
			return err
		}),
	}
}

func newReloadCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "reload",
		Short:   "Apply gw.toml to the running gateway, whole or not at all",
		Example: "  gw check && gw reload",
		Args:    cobra.NoArgs,
		RunE: a.admin(func(ctx context.Context, gw *client.Client, _ []string) error {
			reloaded, err := gw.Admin.Reload(ctx, &gwv1.ReloadRequest{})
			if err != nil {
				return err
			}
			for _, warning := range reloaded.GetWarnings() {
				fmt.Fprintln(os.Stderr, "warning:", safe(warning))
			}
			fmt.Printf("Reloaded gw.toml; %s cut off.\n", plural(reloaded.GetCutOff(), "action"))
			return nil
		}),
	}
}
