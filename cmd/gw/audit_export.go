package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"gw/audit/export"
	"gw/audit/query"
	"gw/gateway"
)

// exportFormats holds what writes each format of `gw audit export`.
var exportFormats = map[string]func(context.Context, *query.Files, io.Writer) error{
	"jsonl": func(ctx context.Context, log *query.Files, to io.Writer) error { return log.Export(ctx, to) },
	"csv":   export.CSV,
	"ocsf": func(ctx context.Context, log *query.Files, to io.Writer) error {
		return export.OCSF(ctx, log, to, version(), gateway.Classify)
	},
}

func newExportCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:     "export",
		Short:   "Write the log as jsonl to verify without gw, csv for a spreadsheet, or ocsf for a SIEM",
		Example: "  gw audit export -o audit.jsonl\n  python3 docs/verify_export.py audit.pub audit.jsonl\n  gw audit export --format csv -o actions.csv",
		Args:    cobra.NoArgs,
	}
	names := strings.Join(slices.Sorted(maps.Keys(exportFormats)), ", ")
	format := command.Flags().String("format", "jsonl", "one of "+names)
	output := command.Flags().StringP("output", "o", "-", "the new `FILE` to write, or - for stdout")
	flags := a.withLog(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		write := exportFormats[*format]
		if write == nil {
			return usageError(fmt.Sprintf("there is no format %q; use one of %s", *format, names))
		}
		return writeOutput(command.Context(), *output, func(ctx context.Context, to io.Writer) error {
			return flags.withFiles(ctx, func(log *query.Files) error {
				progress := newProgress("Exporting")
				defer progress.Clear()
				if *output != "-" || !isTerminal(os.Stdout) {
					log.Progress = progress.Show
				}
				return write(ctx, log, to)
			})
		})
	}
	return command
}
