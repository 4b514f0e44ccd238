package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"gw/cmd/gw/internal/demo"
)

func init() { register(newDemoCommand) }

func newDemoCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:     "demo",
		Short:   "Watch a run act, expire and be audited, on servers of its own",
		Long:    "Watch a run act, expire and be audited. The demo uses a temporary home, and an HTTPS and an SSH server of its own on loopback.",
		Example: "  gw demo",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
			defer stop()
			return demo.Run(ctx, demo.Screen{
				Output:  os.Stdout,
				Comment: func(text string) { fmt.Println("\n" + faint.paint("# "+text)) },
				Command: func(text string) { fmt.Println(bold.paint("$ " + text)) },
			})
		},
	}
}
