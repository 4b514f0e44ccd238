package sandbox

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"gw/janitor/sandbox/fspath"
	"gw/janitor/sandbox/settings"
)

// Furnish makes the run's own folders ready: it removes what an earlier run left where programs look at their
// start, and writes the settings anew. The caller holds the folders' locks, so nothing else changes them meanwhile.
// placeholders are the variables that the gateway gives the run.
func (v *View) Furnish(placeholders map[string]string) (*Inventory, error) {
	f := furnisher{View: v, placeholders: placeholders, ready: map[string]bool{}, inventory: newInventory(v)}
	for _, path := range v.Plan.Entries.paths() {
		if err := f.prepareEntry(path); err != nil {
			return nil, err
		}
	}
	for path, use := range v.uses {
		if err := f.reset(path, use); err != nil {
			return nil, err
		}
	}
	for path, planned := range v.copies {
		if err := f.write(path, planned); err != nil {
			return nil, err
		}
	}
	return f.inventory, nil
}

type furnisher struct {
	*View
	placeholders map[string]string
	inventory    *Inventory
	// ready holds, for host folders that clearWay has seen, whether they exist.
	ready map[string]bool
}

// prepareEntry creates an own folder, and frees the place of an entry that lies in one.
func (f furnisher) prepareEntry(path string) error {
	e := f.Plan.Entries[path]
	if e.Kind == own {
		mode := fs.FileMode(0o700)
		if slices.Contains(temporaryFolders, path) {
			mode = fs.ModeSticky | 0o777
		}
		if err := errors.Join(os.MkdirAll(e.Source, mode), os.Chmod(e.Source, mode)); err != nil {
			return err
		}
	}
	parent, root := f.Plan.Entries.ownPath(filepath.Dir(path))
	if root == "" {
		return nil
	}
	place := filepath.Join(parent, filepath.Base(path))
	if exists, err := f.clearWay(parent, root); !exists || err != nil {
		return err
	}
	// What a run wrote there stays, beneath the mount, if it is of the same kind.
	wantsDir := e.Kind == own || e.Kind == folder || e.Kind != link && f.lstat(path).is(unix.S_IFDIR)
	info, err := os.Lstat(place)
	if err == nil && (wantsDir && info.IsDir() || !wantsDir && e.Kind != link && info.Mode().IsRegular()) {
		return nil
	}
	return fspath.RemoveAll(place)
}

// clearWay removes whatever is not a plain folder on the way from root to dir, and opens the folders that a run
// has closed. It reports whether dir exists.
func (f furnisher) clearWay(dir, root string) (bool, error) {
	if exists, seen := f.ready[dir]; seen || dir == root {
		return exists || dir == root, nil
	}
	exists, err := f.clearWay(filepath.Dir(dir), root)
	if !exists || err != nil {
		return false, err
	}
	info, err := os.Lstat(dir)
	f.ready[dir] = err == nil && info.IsDir()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case !info.IsDir():
		return false, os.Remove(dir)
	}
	return true, reopen(dir, info)
}

// reopen gives the owner back the rights to a folder.
func reopen(dir string, info fs.FileInfo) error {
	if info.Mode().Perm()&0o700 == 0o700 {
		return nil
	}
	return os.Chmod(dir, info.Mode()|0o700)
}

// reset removes what an earlier run left at a path that is not kept.
func (f furnisher) reset(path string, use settings.Use) error {
	place, root := f.Plan.Entries.ownPath(path)
	if use == settings.Kept || use == settings.Cache || place == root {
		return nil
	}
	if exists, err := f.clearWay(filepath.Dir(place), root); !exists || err != nil {
		return err
	}
	pattern := filepath.Base(path)
	if !strings.Contains(pattern, "*") {
		return f.clear(path, place)
	}
	files, err := os.ReadDir(filepath.Dir(place))
	for _, file := range files {
		if matched, _ := filepath.Match(pattern, file.Name()); matched {
			err = errors.Join(err, f.clear(filepath.Join(filepath.Dir(path), file.Name()), filepath.Join(filepath.Dir(place), file.Name())))
		}
	}
	return err
}

// clear removes all at a place but the mount points, and the plain files that write will see to.
func (f furnisher) clear(path, place string) error {
	info, err := os.Lstat(place)
	_, mounted := f.Plan.Entries[path]
	_, copied := f.copies[path]
	if errors.Is(err, fs.ErrNotExist) || mounted || err == nil && copied && info.Mode().IsRegular() {
		return nil
	}
	if err != nil {
		return err
	}
	if !info.IsDir() || !f.inventory.Ways[path] {
		return fspath.RemoveAll(place)
	}
	if err := reopen(place, info); err != nil {
		return err
	}
	parts, err := os.ReadDir(place)
	for _, part := range parts {
		err = errors.Join(err, f.clear(filepath.Join(path, part.Name()), filepath.Join(place, part.Name())))
	}
	return err
}

// write puts the copy of a settings file in its place, or removes the earlier one if there is no original.
func (f furnisher) write(path string, planned settingsCopy) error {
	place, root := f.Plan.Entries.ownPath(path)
	if place == root {
		return nil
	}
	// reset has removed every link on the way, and any at the place itself.
	earlier, err := settings.Read(place)
	absent := errors.Is(err, fs.ErrNotExist)
	text := planned.row.Supplied(planned.row.Carry(planned.text, earlier), f.placeholders)
	if text != nil || len(planned.row.Watched) > 0 {
		f.inventory.Written[path] = planned.row.Digest(text)
	}
	if err == nil && text != nil && bytes.Equal(text, earlier) {
		return nil
	}
	if !absent {
		if err := fspath.RemoveAll(place); err != nil {
			return err
		}
	}
	if text == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(place), 0o700); err != nil {
		return err
	}
	return os.WriteFile(place, text, cmp.Or(planned.mode, 0o600))
}
