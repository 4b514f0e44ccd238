package lifecycle

import "context"

// gitBrief is what the watcher needs to know of the run's repositories.
type gitBrief struct{ Folders []string }

// prepareGit runs in `gw run`, before the watcher and the command start.
func (r *run) prepareGit(context.Context) error { return nil }

// watchGit runs in the watcher. Its context ends once the run's processes are gone.
func (w *watched) watchGit(context.Context) {}

// concludeGit runs in `gw run` once the run's processes are gone, and returns lines for the summary.
func (r *run) concludeGit(context.Context) []string { return nil }

// abandonedGit runs in the watcher, in place of concludeGit, if `gw run` died before that returned.
func (w *watched) abandonedGit() {}

// gitWatch is the watcher's state for the run's repositories.
type gitWatch struct{}

// lingerGit is the watcher's last work, after the run has been concluded.
func (w *watched) lingerGit() {}
