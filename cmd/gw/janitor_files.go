package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"gw/cmd/gw/internal/lifecycle"
	"gw/janitor"
	"gw/janitor/sandbox"
	"gw/janitor/sandbox/fspath"
)

// hookPatience is the longest that the hook holds up an agent, whatever its input or the disk does.
const hookPatience = time.Second

func newWhitelistCommand(a *app) *cobra.Command {
	edit := func(verb, short, done string, change func(janitor.Janitor, string) error) *cobra.Command {
		return &cobra.Command{
			Use: verb + " TEXT", Short: short, Example: "  gw janitor whitelist " + verb + " 'jupyter-lab --port 8888'", Args: cobra.ExactArgs(1),
			RunE: a.withJanitor(func(_ context.Context, j janitor.Janitor, args []string) error {
				err := change(j, args[0])
				if errors.Is(err, janitor.ErrBadEntry) {
					return usageError(err.Error())
				}
				if err == nil {
					fmt.Printf(done+"\n", strings.TrimSpace(args[0]))
				}
				return err
			}),
		}
	}
	list := &cobra.Command{
		Use: "list", Short: "Print the entries", Example: "  gw janitor whitelist list", Args: cobra.NoArgs,
		RunE: a.withJanitor(func(_ context.Context, j janitor.Janitor, _ []string) error {
			entries, err := j.Whitelist()
			for _, entry := range entries {
				err = a.print(map[string]string{"entry": entry}, entry)
			}
			return err
		}),
	}
	return group("whitelist", "Spare processes by a part of their command line", "  gw janitor whitelist add jupyter-lab",
		edit("add", "Spare every process whose command line holds TEXT", "Sweeps spare command lines that hold %q.", janitor.Janitor.AddToWhitelist),
		edit("remove", "Remove an entry", "Removed %q from the whitelist.", janitor.Janitor.RemoveFromWhitelist),
		a.withJSON(list))
}

func newJanitorLogCommand(a *app) *cobra.Command {
	return group("log", "Print the janitor's histories", "  gw janitor log sweeps --json",
		historyCommand(a, "spawns", "Print the agents' calls that looked like background work", janitor.Janitor.Spawns,
			[]string{"TIME", "RUN", "SESSION", "CALL", "FOLDER", "COMMAND"},
			func(s janitor.Spawn) []string {
				return []string{s.Time.Format(time.RFC3339), s.RunID, s.SessionID, s.CallID, s.Cwd, s.Command}
			}),
		historyCommand(a, "sweeps", "Print the sweeps' decisions", janitor.Janitor.Sweeps,
			[]string{"TIME", "MODE", "PID", "TIER", "DECISION", "PORTS", "RUN", "COMMAND", "WHY"},
			func(r janitor.Finding) []string {
				return []string{
					r.Time.Format(time.RFC3339), string(r.Mode), strconv.Itoa(r.PID), string(r.Tier), string(r.Decision),
					janitor.JoinPorts(r.Ports, ","), r.RunID, shortCommand(r.Command), evidenceAndReason(r),
				}
			}))
}

func historyCommand[T janitor.Spawn | janitor.Finding](a *app, name, short string,
	read func(janitor.Janitor, func(T) error) (int, error), headings []string, cells func(T) []string,
) *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: name, Short: short, Example: "  gw janitor log " + name, Args: cobra.NoArgs,
		RunE: a.withJanitor(func(_ context.Context, j janitor.Janitor, _ []string) error {
			rows := a.newList(headings...)
			damaged, err := read(j, func(value T) error { return rows.add(value, cells(value)...) })
			if damaged > 0 {
				fmt.Fprintf(os.Stderr, "gw: skipped %s in %s.jsonl\n", plural(damaged, "damaged line"), name)
			}
			return errors.Join(err, rows.flush())
		}),
	})
}

// newHookCommand always exits 0 and keeps stdout empty: agents read a status of 2, or output, as a verdict on the call.
func newHookCommand(a *app) *cobra.Command {
	record := a.withJanitor(func(_ context.Context, j janitor.Janitor, _ []string) error {
		if fspath.Exists(sandbox.RunDir) {
			j.Dir = lifecycle.SpoolDir
		}
		return j.Hook(os.Stdin, os.Getenv("GW_RUN_ID"))
	})
	complain := func(_ *cobra.Command, err error) error {
		if err != nil {
			fmt.Fprintln(os.Stderr, "gw: the call was not recorded:", safe(err.Error()))
		}
		return nil
	}
	command := &cobra.Command{
		Use: "hook", Short: "Record an agent's background work, from a tool-call event on stdin", Args: cobra.ArbitraryArgs,
		Example: `  echo '{"tool_input": {"command": "npm run dev &"}}' | gw janitor hook`,
		RunE: func(command *cobra.Command, args []string) error {
			done := make(chan error, 1)
			go func() { done <- record(command, args) }()
			select {
			case err := <-done:
				return complain(command, err)
			case <-time.After(hookPatience):
				return complain(command, errors.New("it took over a second; an agent's hook must send one JSON event on stdin"))
			}
		},
	}
	command.SetFlagErrorFunc(complain)
	return command
}
