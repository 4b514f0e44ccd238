package lifecycle

import (
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"gw/janitor/sandbox"
)

// filesBrief is what the watcher needs to know of the run's files.
type filesBrief struct{ Home string }

// prepareFiles plans the run's view.
func (r *run) prepareFiles() (err error) {
	if r.workDir, err = unix.Getwd(); err != nil {
		return fmt.Errorf("cannot tell the working directory (%w); change to another", err)
	}
	r.writable = []string{r.workDir}
	r.plan = sandbox.NewPlan(sandbox.Paths{Hide: r.created.GetHide(), Expose: r.created.GetExpose(), Reach: filepath.Dir(r.created.GetSocket())})
	r.removeEnv = append(r.removeEnv, r.plan.HiddenSockets()...)
	return nil
}

// abandonedFiles runs in the watcher if `gw run` died before it had concluded the run.
func (w *watched) abandonedFiles() {}
