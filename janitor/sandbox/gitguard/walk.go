package gitguard

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// visit is a folder to look into.
type visit struct {
	path string
	// urgent folders are seen before `gw run` returns, since git goes there unasked.
	urgent bool
	// fresh folders came during the run. They are urgent, with all that is in them.
	fresh bool
}

// walker goes through the writable folders, breadth first.
type walker struct {
	// Folders of objects are many and rarely matter, so they come last.
	urgent, other, objects []visit
	queued                 map[string]bool
	// closed are folders that their owner cannot enter, and so git cannot either.
	closed map[string]bool
	// scanned and entries count what was read.
	scanned, entries int
}

func (g *guard) enqueue(v visit) {
	switch {
	case !g.writable(v.path):
	case v.urgent || v.fresh:
		g.urgent = append(g.urgent, v)
	case strings.Contains(v.path, ".git/objects/"):
		g.objects = append(g.objects, v)
	default:
		g.other = append(g.other, v)
	}
}

func (g *guard) enqueueOnce(v visit) {
	if !g.queued[v.path] {
		g.queued[v.path] = true
		g.enqueue(v)
	}
}

func (g *guard) walked() bool { return len(g.urgent)+len(g.other)+len(g.objects) == 0 }

// walk looks into the queued folders, until there are none or halt says so. In the middle of a large folder it
// asks leave, and if that says so, queues the folder again and returns.
func (g *guard) walk(halt func() bool, leave func(visit) bool) {
	for !g.walked() && !halt() {
		queue := &g.objects
		if len(g.urgent) > 0 {
			queue = &g.urgent
		} else if len(g.other) > 0 {
			queue = &g.other
		}
		v := (*queue)[0]
		*queue = (*queue)[1:]
		if !g.scan(v, leave) {
			g.enqueue(v)
			return
		}
	}
}

// scanBatch is how many entries are read between two calls of leave.
const scanBatch = 200

// scan checks a folder's repository, if it has one, and queues its subfolders. It is false if it left the folder.
func (g *guard) scan(v visit, leave func(visit) bool) bool {
	folder := g.enter(v.path)
	if folder == nil {
		return true
	}
	defer folder.Close()
	// The watch comes first, so that no entry falls between the two.
	g.events.watch(v.path, folderEvents)
	g.scanned++
	isPlace := false
	for {
		entries, err := folder.ReadDir(scanBatch)
		g.entries += len(entries)
		for _, entry := range entries {
			isPlace = g.found(v, entry.Name(), entry.Type()) || isPlace
		}
		if err != nil || len(entries) < scanBatch {
			break
		}
		if leave(v) {
			return false
		}
	}
	if isPlace && (v.fresh || g.places[strings.TrimSuffix(v.path, "/.git")] == nil) {
		g.checkIfPlace(v.path, v.fresh)
	}
	return true
}

func (g *guard) checkIfPlace(path string, fresh bool) {
	if peek(path+"/.git").exists() || isGitDir(existsIn(path)) {
		g.checkPlace(path, fresh)
	}
}

// enter opens a folder, if need be against its mode. One that git cannot enter either is left until the end.
func (g *guard) enter(path string) (folder *os.File) {
	try := func() (err error) {
		// The dot needs the permission to enter, besides the one to read.
		folder, err = open(path+"/.", unix.O_RDONLY|unix.O_DIRECTORY)
		return err
	}
	if !errors.Is(try(), fs.ErrPermission) {
		return folder
	}
	if peek(path).mode&unix.S_IXUSR != 0 || g.final && !g.old(path) {
		_ = changeMode(path, unix.S_IRUSR|unix.S_IXUSR, 0)
		_ = try()
	} else {
		g.closed[path] = true
	}
	return folder
}

// found takes note of a folder's entry, and reports whether it may make that folder a place.
func (g *guard) found(parent visit, name string, kind fs.FileMode) bool {
	_, below, inGitDir := strings.Cut(parent.path+"/", "/.git/")
	switch {
	case kind.IsDir():
		// A submodule's name may have several parts, so its git folder may lie deep in "modules".
		towardsGitDir := parent.urgent && inGitDir && below != "" && !isGitDir(existsIn(parent.path))
		ownSettings := (parent.urgent || parent.path == g.own.Top) && isToolSetting(parent.path, name)
		g.enqueue(visit{path: parent.path + "/" + name, urgent: towardsGitDir || ownSettings, fresh: parent.fresh})
	case kind == fs.ModeSymlink:
		g.checkLink(parent.path+"/"+name, parent.fresh)
	}
	if !inGitDir && !kind.IsDir() && isToolSetting(parent.path, name) {
		g.noteToolSetting(parent.path+"/"+name, parent.fresh)
	}
	for _, part := range [...]string{".git", "HEAD", "objects", "refs", "commondir", "description"} {
		if len(name) == len(part) && strings.EqualFold(name, part) {
			return true
		}
	}
	return false
}
