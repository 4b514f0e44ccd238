package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"gw/janitor/sandbox/homes"
)

func init() { register(newHomesCommand) }

func newHomesCommand(a *app) *cobra.Command {
	return group("homes", "Show and free the homes and files that sealed runs have left", "  gw homes list\n  gw homes remove --all",
		newHomesListCommand(a), newHomesRemoveCommand())
}

type homeJSON struct {
	Name     string      `json:"name"`
	State    homes.State `json:"state"`
	Profile  string      `json:"profile,omitempty"`
	Folder   string      `json:"folder,omitempty"`
	LastRun  string      `json:"last_run"`
	LastUsed time.Time   `json:"last_used"`
	Bytes    uint64      `json:"bytes"`
	Path     string      `json:"path"`
}

func newHomesListCommand(a *app) *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "list",
		Short:   "List the kept homes, and the files that runs left outside their working folders",
		Example: "  gw homes list\n  gw homes list --json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			store, err := homes.OpenStore()
			if err != nil {
				return err
			}
			rows := a.newList("NAME", "STATE", "PROFILE", "FOLDER", "LAST RUN", "LAST USED", "SIZE", "PATH")
			for _, item := range store.Items() {
				shown := homeJSON{item.Name, item.State, item.Profile, item.Folder, item.LastRun, item.Used.UTC(), item.Size(), item.Path}
				err = errors.Join(err, rows.add(shown, shown.Name, string(shown.State), shown.Profile, shown.Folder, shown.LastRun,
					shown.LastUsed.Format(time.RFC3339), humanize.IBytes(shown.Bytes), shown.Path))
			}
			return errors.Join(err, rows.flush())
		},
	})
}

func newHomesRemoveCommand() *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use:     "remove NAME... | --all",
		Short:   "Delete kept homes, with their caches and sessions, or a run's leftover files",
		Example: "  gw homes remove 3f9c01ab42-1\n  gw homes remove --all",
		Args: func(_ *cobra.Command, args []string) error {
			if all == (len(args) > 0) {
				return errors.New("name the homes to remove, as `gw homes list` shows them, or pass --all")
			}
			return nil
		},
		RunE: func(_ *cobra.Command, names []string) error {
			store, err := homes.OpenStore()
			if err != nil {
				return err
			}
			items := store.Items()
			for _, name := range names {
				if !slices.ContainsFunc(items, func(item homes.Item) bool { return item.Name == name }) {
					return fmt.Errorf("there is no home %q, so none was removed; `gw homes list` shows them", name)
				}
			}
			var failures []error
			for _, item := range items {
				if !all && !slices.Contains(names, item.Name) {
					continue
				}
				if err := item.Remove(); err != nil {
					failures = append(failures, fmt.Errorf("cannot remove %s: %w", item.Name, err))
				} else {
					fmt.Printf("Removed %s.\n", safe(item.Name))
				}
			}
			return errors.Join(failures...)
		},
	}
	command.Flags().BoolVar(&all, "all", false, "remove all that no run is using")
	return command
}

// setHomesAside keeps later runs out of this user's homes that the given runs have held, or with nil out of all
// that belong to this gateway. A live run's `gw run` does that too, but a run that has ended has none.
func (a *app) setHomesAside(runIDs []string) {
	socket, err := a.adminSocket()
	store, ok := homes.FindStore()
	if err != nil || !ok {
		return
	}
	if err := store.SetAside(socket, runIDs); err != nil {
		tell("a kept home could not be set aside (%v); `gw homes remove` deletes it", err)
	}
}
