package gitguard

import (
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"gw/janitor/sandbox/fspath"
	"gw/janitor/sandbox/gitguard/gitconfig"
)

// guard finds the repositories in one run's writable folders, and checks them. One goroutine uses it.
type guard struct {
	state state
	own   *record
	// suspects are the runs whose work may be unchecked. Before its command starts, the guard's own is not one.
	suspects []*record
	// began is when the suspects were listed. A later change may be the work of a run that is not among them.
	began int64
	// final is set once the run's processes are gone.
	final bool
	// failure is the first error in keeping a trusted file.
	failure error

	walker
	events *notifier

	// places are the folders where a repository was found, and triggers the places to check when a path changes.
	places   map[string]*place
	triggers map[string]map[string]bool
	// otherGitDirs are the git folders that have no .git in their paths. Each is true if it is older than the suspects.
	otherGitDirs map[string]bool
	// checked is as in a record.
	checked map[string]bool
	// originals holds the user's version of each guarded path, which is the zero file if there was none.
	originals map[string]file
	// outside caches the settings that the run cannot change.
	outside map[string][]gitconfig.Entry

	configs map[string]*config
	hookState
	// lent holds a digest of each file that a run was given, by its path.
	lent map[string]string
	// toolSettings says of each agent's or editor's settings file whether it is known to have changed.
	toolSettings map[string]bool
	told         map[finding]bool
}

func newGuard(s state, own *record, suspects []*record) *guard {
	g := &guard{
		state: s, own: own, suspects: suspects, began: coarseNow(),
		places: map[string]*place{}, triggers: map[string]map[string]bool{}, checked: map[string]bool{},
		originals: map[string]file{}, outside: map[string][]gitconfig.Entry{}, configs: map[string]*config{},
		hookState: hookState{map[string]file{}, map[hookVersion]bool{}, map[string]bool{}, map[string]string{}},
		lent:      map[string]string{}, toolSettings: map[string]bool{}, told: map[finding]bool{},
	}
	g.queued, g.closed, g.otherGitDirs = map[string]bool{}, map[string]bool{}, map[string]bool{}
	maps.Copy(g.toolSettings, own.Settings)
	maps.Copy(g.lent, own.Lent)
	return g
}

// seed checks the run's own repository, and queues its folders.
func (g *guard) seed() {
	if g.own.Top != "" {
		g.checkPlace(g.own.Top, false)
	}
	for _, root := range g.own.Writable {
		// Git looks for a repository upwards, and one that the run cannot change may still have its hooks here.
		for above := filepath.Dir(root); above != "/"; above = filepath.Dir(above) {
			if g.places[above] == nil && peek(above+"/.git").exists() {
				g.checkPlace(above, false)
			}
		}
		g.enqueue(visit{path: root})
	}
	// The user's own settings may lie in a writable folder that is no repository.
	(&check{guard: g, place: &place{}, vouched: true}).userSettings()
}

// conclude does what is left once every place has had its final check.
func (g *guard) conclude() {
	g.collectHooks()
	g.collectStandIns()
	g.nameToolSettings()
}

func (g *guard) writable(path string) bool { return g.own.canWrite(path) }

// never is later than any change.
const never = math.MaxInt64

// since returns the time from which a change at path may be a run's.
func (g *guard) since(path string) int64 {
	since := int64(never)
	for _, suspect := range g.suspects {
		if suspect.mayHaveWritten(path) {
			since = min(since, suspect.Start)
		}
	}
	return since
}

// old reports whether path exists and has not changed since before any suspect. A file in a folder that was
// renamed still counts as old.
func (g *guard) old(path string) bool {
	f := peek(path)
	return f.exists() && f.changed < g.since(path)
}

// live returns the runs whose commands may still be writing at path, the guard's own among them.
func (g *guard) live(path string) []*record {
	return slices.DeleteFunc(g.state.records(), func(r *record) bool {
		if r.End != 0 || !r.canWrite(path) || r.ID == g.own.ID {
			return r.ID != g.own.ID || g.final
		}
		held, err := lock(g.state.run(r.ID), unix.LOCK_EX|unix.LOCK_NB)
		held.Close()
		return err == nil
	})
}

// forcing calls do, and if the run has closed the way to path, opens it as its owner can and calls do again.
func (g *guard) forcing(path string, do func() error) error {
	err := do()
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	var way []string
	for step := path; g.writable(step) || fspath.Within(step, g.state.path("runs")); step = filepath.Dir(step) {
		way = append(way, step)
	}
	for i, step := range slices.Backward(way) {
		needed := uint32(unix.S_IXUSR)
		if i <= 1 {
			needed = unix.S_IRWXU
		}
		if !peek(step).folder() {
			needed &^= unix.S_IXUSR
		}
		_ = changeMode(step, needed, 0)
	}
	return do()
}

// asideSuffix ends the name of a file that had to be set aside where it was.
const asideSuffix = ".set-aside"

// asidePath is a name under which git takes a file for nothing.
func (g *guard) asidePath(path, version string) string {
	name := filepath.Base(path)
	return g.state.path("aside", g.own.ID, name[:min(len(name), 100)]+"."+digest(path + version)[:8])
}

// setAside moves a file out of git's way, and reports it as being at shown.
func (g *guard) setAside(path, shown string, f file) {
	saved := g.asidePath(shown, f.data)
	_ = os.MkdirAll(filepath.Dir(saved), 0o700)
	err := g.forcing(path, func() error {
		return inParent(path, func(folder int, name string) error {
			err := unix.Renameat(folder, name, unix.AT_FDCWD, saved)
			if err == nil || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) {
				return err
			}
			if (f.regular() || f.link()) && put(saved, f) == nil {
				return unix.Unlinkat(folder, name, 0)
			}
			short := filepath.Base(saved) + asideSuffix
			saved = filepath.Join(filepath.Dir(path), short)
			return unix.Renameat(folder, name, folder, short)
		})
	})
	switch {
	case err == nil:
		g.report(finding{Kind: movedFile, Path: shown, Saved: saved})
	case !errors.Is(err, unix.ENOENT):
		g.report(finding{Kind: stuckFile, Path: shown, Detail: err.Error()})
	}
}

// replace sets a file aside, and puts another in its place if there is one.
func (g *guard) replace(path string, planted, with file) {
	g.setAside(path, path, planted)
	if with.regular() || with.link() {
		_ = g.forcing(path, func() error { return put(path, with) })
	}
}
