package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// treatment is what a confined command sees at a path, and below it.
type treatment int

const (
	visible treatment = iota
	readOnly
	covered
)

// view plans a confined command's file system. Its paths are free of symbolic links.
type view struct {
	// layers holds the paths whose treatment differs from that of the folder around them.
	layers map[string]treatment
	// pins are the folders and links on the way to a layer. Were one renamed, the next run would look
	// for the layer's path in vain, and leave the real thing bare.
	pins map[string]bool
	// files are the covered layers that mount found to be no folders.
	files []string
}

func planView(paths Paths, usual usual) (*view, error) {
	table, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	wanted := map[string]treatment{}
	var names, firm, exposed []string
	cover := func(name string) {
		names = append(names, name)
		target := resolve(name)
		usual.Memory.note(name, target)
		for _, path := range aliases(target, table) {
			wanted[path] = covered
		}
	}
	for _, name := range existing(paths.Hide) {
		cover(name)
		firm = append(firm, aliases(resolve(name), table)...)
	}
	// What is exposed is the name, never what a link of that name leads to: a run may have made the link.
	show := func(patterns []string, how treatment) {
		for _, name := range existing(patterns) {
			if path := locate(name); !withinAny(path, firm) && !withinAny(path, exposed) {
				wanted[path], exposed = how, append(exposed, path)
			}
		}
	}
	show(paths.Expose, visible)
	show(usual.Keep, readOnly)
	for _, name := range existing(usual.Hide) {
		// Some variables are set to /dev/null, or to a folder that everything uses.
		if path := resolve(name); !withinAny(locate(name), exposed) && !withinAny(path, exposed) && !tooWide(path) {
			cover(name)
		}
	}
	reach := resolve(paths.Reach)
	if wanted[reach] == covered {
		return nil, fmt.Errorf("%s is hidden from runs, yet holds the action socket; give socket_dir a folder of its own", reach)
	}
	if reach != "" {
		names, wanted[reach] = append(names, paths.Reach), readOnly
	}

	v := &view{layers: map[string]treatment{}, pins: map[string]bool{}}
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		around := v.at(path)
		if wanted[path] == covered && around != covered || wanted[path] != covered && (around == covered || path == reach) {
			v.layers[path] = wanted[path]
			names = append(names, path)
		}
	}
	if v.hides("/") {
		return nil, errors.New("the profile hides /, which leaves nothing to run; name the folders to hide")
	}
	for _, name := range names {
		v.pinWayTo(name, 0)
	}
	for _, mount := range table {
		delete(v.pins, mount.Mountpoint)
	}
	return v, nil
}

func (v *view) at(path string) treatment {
	for ; filepath.IsAbs(path); path = filepath.Dir(path) {
		if how, ok := v.layers[path]; ok || path == "/" {
			return how
		}
	}
	return visible
}

func (v *view) hides(path string) bool { return v.at(path) == covered }

func (v *view) pinWayTo(name string, links int) {
	const maxLinks = 40
	for ; name != "/" && links < maxLinks; name = filepath.Dir(name) {
		path := locate(name)
		if _, seen := v.pins[path]; seen {
			continue
		}
		_, layer := v.layers[path]
		v.pins[path] = !layer && v.at(path) == visible && changeable(filepath.Dir(path))
		if target, err := os.Readlink(path); err == nil {
			if !filepath.IsAbs(target) {
				target = filepath.Join(filepath.Dir(path), target)
			}
			v.pinWayTo(filepath.Clean(target), links+1)
		}
	}
}

// changeable reports whether this user can rename entries of the folder, if need be after a chmod.
func changeable(dir string) bool {
	var stat unix.Stat_t
	return unix.Access(dir, unix.W_OK) == nil || unix.Stat(dir, &stat) == nil && int(stat.Uid) == os.Geteuid()
}

func tooWide(path string) bool {
	return slices.Contains([]string{"/", "/tmp", "/var/tmp", "/run", "/dev/shm", os.DevNull}, path)
}

// aliases returns path, and every other place where a bind mount shows it or a part of it.
func aliases(path string, table []*mountinfo.Info) []string {
	found := []string{path}
	for _, holder := range table {
		if !within(path, holder.Mountpoint) {
			continue
		}
		onDevice := filepath.Join(holder.Root, strings.TrimPrefix(path, holder.Mountpoint))
		for _, other := range table {
			if other == holder || other.Major != holder.Major || other.Minor != holder.Minor {
				continue
			}
			original, alias := path, other.Mountpoint
			switch {
			case within(onDevice, other.Root):
				alias = filepath.Join(alias, strings.TrimPrefix(onDevice, other.Root))
			case within(other.Root, onDevice):
				original = filepath.Join(path, strings.TrimPrefix(other.Root, onDevice))
			default:
				continue
			}
			if sameFile(original, alias) {
				found = append(found, alias)
			}
		}
	}
	return found
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// existing returns the absolute names that the patterns stand for. The longest part of a pattern that
// exists is taken literally, since a home's name may hold a bracket.
func existing(patterns []string) (names []string) {
	for _, pattern := range patterns {
		pattern, _ = filepath.Abs(pattern)
		base := pattern
		for _, err := os.Stat(base); err != nil && base != "/"; _, err = os.Stat(base) {
			base = filepath.Dir(base)
		}
		if base == pattern {
			names = append(names, pattern)
		} else if rest := pattern[len(base):]; strings.ContainsAny(rest, "*?[") {
			matches, _ := filepath.Glob(strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(base) + rest)
			names = append(names, slices.DeleteFunc(matches, func(match string) bool { return resolve(match) == "" })...)
		}
	}
	return names
}

// resolve follows every link in a name. It returns "" for a name that leads nowhere.
func resolve(name string) string {
	if name == "" {
		return ""
	}
	path, _ := filepath.EvalSymlinks(name)
	return path
}

// locate follows every link in a name but its last element.
func locate(name string) string {
	return filepath.Join(resolve(filepath.Dir(name)), filepath.Base(name))
}

func within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

func withinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return within(path, dir) })
}
