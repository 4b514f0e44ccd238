package homes

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gw/janitor/sandbox/fspath"
)

// State says what an Item is good for.
type State string

// The states. Leftovers are no home, but the files that one run left.
const (
	Kept      State = "kept"
	InUse     State = "in_use"
	Aside     State = "set_aside"
	Leftovers State = "leftovers"
)

// Item is a kept home, or one run's leftovers.
type Item struct {
	Owner
	Name    string
	State   State
	LastRun string
	Used    time.Time
	// Path holds the files.
	Path string
	dir  string
}

// Items lists the homes and leftovers, the most recently used last.
func (s Store) Items() (items []Item) {
	for _, home := range s.homes() {
		item := Item{Owner: home.owner(), Name: home.Name(), State: Kept, Used: modified(home.path(runsFile)), Path: home.path("home"), dir: string(home)}
		item.LastRun, _ = home.lastRun()
		if lock, err := lockDir(string(home)); err == nil {
			lock.Close()
		} else {
			item.State = InUse
		}
		if home.IsAside() {
			item.State = Aside
		}
		items = append(items, item)
	}
	for _, dir := range s.folders("left") {
		name := filepath.Base(dir)
		items = append(items, Item{Name: name, State: Leftovers, LastRun: name, Used: modified(dir), Path: dir, dir: dir})
	}
	slices.SortStableFunc(items, func(a, b Item) int { return a.Used.Compare(b.Used) })
	return items
}

func modified(path string) time.Time {
	if info, err := os.Lstat(path); err == nil {
		return info.ModTime()
	}
	return time.Time{}
}

// Size adds up the disk space of the files that can be listed.
func (item Item) Size() (size uint64) {
	const blockSize = 512
	_ = filepath.WalkDir(item.dir, func(path string, _ fs.DirEntry, _ error) error {
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) == nil {
			size += uint64(stat.Blocks) * blockSize
		}
		return nil
	})
	return size
}

// Remove deletes the item. The error is ErrInUse if a live run holds it.
func (item Item) Remove() error {
	lock, err := lockDir(item.dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	// The notes go last, so that a home which is only half removed stays set aside.
	if err := fspath.RemoveAll(item.Path); err != nil {
		return err
	}
	return fspath.RemoveAll(item.dir)
}
