package lifecycle

import "context"

// networkBrief is what the watcher needs to know of the run's network.
type networkBrief struct{ Own bool }

// prepareNetwork runs in `gw run`, before the watcher and the command start.
func (r *run) prepareNetwork(context.Context) error { return nil }

// watchNetwork runs in the watcher. Its context ends once the run's processes are gone.
func (w *watched) watchNetwork(context.Context) {}

// concludeNetwork runs in `gw run` once the run's processes are gone, and returns lines for the summary.
func (r *run) concludeNetwork(context.Context) []string { return nil }
