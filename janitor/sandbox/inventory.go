package sandbox

import (
	"cmp"
	"crypto/sha256"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gw/janitor/sandbox/settings"
)

// Inventory says what a run's own folders held at its start. It travels to the watcher by gob. Its keys are
// paths in the view.
type Inventory struct {
	// Folders gives the host's place for each own folder.
	Folders map[string]string
	// Layers is Plan.Layers.
	Layers string
	Uses   map[string]settings.Use
	// Written has the digest of each settings file.
	Written map[string][sha256.Size]byte
	// Watched has Row.Watched for the files that have it.
	Watched map[string][]string
	// Mounted are the mount points.
	Mounted map[string]bool
	// Ways are the folders above the paths in Uses and Mounted.
	Ways map[string]bool
}

func newInventory(v *View) *Inventory {
	inv := &Inventory{
		Folders: map[string]string{}, Layers: v.Plan.Layers, Uses: map[string]settings.Use{},
		Written: map[string][sha256.Size]byte{}, Watched: map[string][]string{}, Mounted: map[string]bool{}, Ways: map[string]bool{},
	}
	addWay := func(path string) {
		for dir := filepath.Dir(path); !inv.Ways[dir]; dir = filepath.Dir(dir) {
			inv.Ways[dir] = true
		}
	}
	for path, e := range v.Plan.Entries {
		if e.Kind == own {
			inv.Folders[path] = e.Source
		}
		inv.Mounted[path] = true
		addWay(path)
	}
	for path, use := range v.uses {
		if watched := v.copies[path].row.Watched; len(watched) > 0 {
			inv.Watched[path] = watched
		}
		inv.Uses[path] = use
		addWay(path)
	}
	return inv
}

// Change is a file or folder that a run wrote in its own folders, so that the user does not have it.
type Change struct {
	// Path is its path in the run, and Place is where it is on the host.
	Path, Place string
	// Kept is true if it stays in the kept home for the next run.
	Kept bool
	// Carried is true for a settings file from which the next run takes values, so that it must stay where it is too.
	Carried bool
}

// Changes lists what the run wrote since a time, caches aside. A folder stands for all that changed in it.
// Call it once the run's processes are gone. It also removes the mount points that the next run may not need.
func (inv *Inventory) Changes(since time.Time) []Change {
	s := &survey{Inventory: inv, since: since}
	for _, path := range slices.Sorted(maps.Keys(inv.Folders)) {
		s.visitParts(path, inv.Folders[path], cmp.Or(inv.Uses[path], settings.Kept))
	}
	s.inLayer = true
	layers, _ := os.ReadDir(inv.Layers)
	for _, layer := range layers {
		if path, err := url.PathUnescape(layer.Name()); err == nil {
			// The kernel leaves its work folder with mode 0, which would stop the user's own rm -r.
			_ = os.Chmod(filepath.Join(inv.Layers, layer.Name(), "work", "work"), 0o700)
			s.visitParts(path, filepath.Join(inv.Layers, layer.Name(), upperName), cmp.Or(inv.Uses[path], settings.Toolchain))
		}
	}
	return s.changes
}

type survey struct {
	*Inventory
	since   time.Time
	inLayer bool
	changes []Change
}

func (s *survey) visitParts(path, place string, use settings.Use) {
	for _, part := range readOwnDir(place) {
		s.visit(filepath.Join(path, part.Name()), filepath.Join(place, part.Name()), part, use)
	}
}

// readOwnDir lists a folder, which a run may have closed.
func readOwnDir(place string) []fs.DirEntry {
	if info, err := os.Lstat(place); err != nil || !info.IsDir() || reopen(place, info) != nil {
		return nil
	}
	parts, _ := os.ReadDir(place)
	return parts
}

func (s *survey) visit(path, place string, file fs.DirEntry, use settings.Use) {
	use = cmp.Or(s.Uses[path], use)
	switch {
	case s.Mounted[path] && !s.inLayer:
		if info, err := file.Info(); err == nil && (use == settings.Kept || !info.IsDir()) && (info.Size() == 0 || !info.Mode().IsRegular()) {
			_ = os.Remove(place) // A folder goes only if it is empty.
		}
	case s.Ways[path] && file.IsDir():
		s.visitParts(path, place, use)
	case use != settings.Cache && use != settings.Dropped && use != settings.Login:
		if rest, found := s.narrow(path, place, file, use); found {
			s.changes = append(s.changes, Change{path + rest, place + rest, use == settings.Kept && !s.inLayer, s.Watched[path] != nil})
		}
	}
}

// narrow finds the deepest path, relative to the given one, that holds all of its new files.
func (s *survey) narrow(path, place string, file fs.DirEntry, use settings.Use) (rest string, found bool) {
	if settings.IsCache(path) {
		return "", false
	}
	if !file.IsDir() {
		return "", s.isNew(path, place, use)
	}
	for _, part := range readOwnDir(place) {
		name := "/" + part.Name()
		if below, ok := s.narrow(path+name, place+name, part, use); ok && found {
			return "", true
		} else if ok {
			rest, found = name+below, true
		}
	}
	return rest, found
}

func (s *survey) isNew(path, place string, use settings.Use) bool {
	var stat unix.Stat_t
	if unix.Lstat(place, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return false
	}
	if digest, written := s.Written[path]; written {
		text, err := settings.Read(place)
		return err != nil || settings.Row{Path: path, Watched: s.Watched[path]}.Digest(text) != digest
	}
	return use != settings.Kept || !time.Unix(stat.Ctim.Unix()).Before(s.since)
}
