package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"google.golang.org/grpc/grpclog"

	"gw/gateway"
	"gw/gateway/client"
	gwv1 "gw/proto/gw/v1"
)

func init() { register(newServeCommand, newReloadCommand) }

func newServeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway in the foreground",
		Long: "Run the gateway in the foreground. The first start creates the home, its keys and a commented gw.toml.\n" +
			"The log goes to stderr and checkpoints to stdout. HUP reloads gw.toml; TERM and INT stop it in good order.",
		Example: "  gw serve\n  gw serve --home /var/lib/gw >>checkpoints.txt",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			err := a.serve(command.Context())
			if err != nil {
				// Printing the error would wait for ever on a full pipe.
				time.AfterFunc(2*time.Second, func() { os.Exit(exitFailed) })
			}
			return err
		},
	}
}

func (a *app) serve(ctx context.Context) (err error) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	// A reader of the log that goes away must not take the daemon with it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	// gRPC would write to stderr itself, unredacted, and wait for its reader.
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))

	g, err := a.openGateway(ctx, gateway.Options{Log: os.Stderr, Checkpoints: os.Stdout})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.Close()) }()
	return g.Serve(ctx, func() {
		if _, err := daemon.SdNotify(true, daemon.SdNotifyReady); err != nil {
			g.Logger().Warn("systemd was not told that gw is ready", "error", err)
		}
		go g.Tune(ctx)
		go reloadOn(ctx, hangups, g)
	})
}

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
