package gitguard

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"gw/janitor/sandbox/fspath"

	"golang.org/x/sys/unix"
)

// place is a folder where git would find a repository: the top of a working tree, or a git folder.
type place struct {
	path string
	// gitDir and common are the repository's own and shared folders, as last seen. They differ for a linked worktree.
	gitDir, common string
	// hookFolders can be covered as a whole.
	hookFolders []string
	// linked says that the submodules in the index have been queued.
	linked bool
}

// check is one look at a place.
type check struct {
	*guard
	place *place
	// vouched says that a file here is the user's if it is old. That holds only at first sight, and only in a
	// repository that is old itself, since a run can assemble one from old files by renaming their folders.
	vouched bool
}

// isGitDir takes two of the three parts that git wants for enough, so that a run cannot prepare a repository unseen
// and complete it later. Without HEAD it also wants git's description, since source code may have such folders too.
func isGitDir(has func(name string) bool) bool {
	head, objects, refs := has("HEAD"), has("objects"), has("refs")
	return head && (objects || refs || has("commondir")) || objects && refs && has("description")
}

func existsIn(folder string) func(string) bool {
	return func(name string) bool { return peek(folder + "/" + name).exists() }
}

// checkPlace sets aside whatever is planted in the repository at path. fresh says that the folder is new.
func (g *guard) checkPlace(path string, fresh bool) {
	if filepath.Base(path) == ".git" {
		path = filepath.Dir(path)
	}
	first := g.places[path] == nil
	if first {
		g.places[path] = &place{path: path}
	}
	c := &check{guard: g, place: g.places[path]}
	mayVouch := first && !slices.Contains(g.own.Known, path)
	if isGitDir(existsIn(path)) {
		c.vouched = mayVouch && g.oldRepository(path, fresh)
		c.repository(path, path)
	}
	c.vouched = mayVouch
	if gitDir := c.gitDirOf(path); gitDir != "" {
		c.vouched = mayVouch && g.oldRepository(gitDir, fresh)
		c.repository(gitDir, path)
		if first {
			c.queueSubmodules()
		}
	}
}

// oldRepository reports whether a git folder was guarded as one before any suspect started.
func (g *guard) oldRepository(gitDir string, fresh bool) bool {
	named := filepath.Base(gitDir) == ".git" && (g.old(gitDir) || !fresh && g.old(filepath.Dir(gitDir)))
	return named || isGitDir(func(name string) bool { return g.old(gitDir + "/" + name) })
}

// gitDirOf returns the git folder of a working tree, if it has one that may stay.
func (c *check) gitDirOf(top string) string {
	pointer := c.follow(top + "/.git")
	now := c.read(pointer)
	if now.folder() {
		return pointer
	}
	return c.pointer(pointer, now, "gitdir: ", top, func(gitDir string) bool {
		back, _ := read(gitDir + "/gitdir")
		return c.writable(gitDir) || back.regular() && realPath(from(gitDir, strings.TrimSpace(back.data))) == pointer
	})
}

// pointer returns the folder that a file names, after a prefix and relative to base. If the file is not the user's,
// its target must be allowed.
func (c *check) pointer(path string, now file, prefix, base string, allowed func(target string) bool) string {
	targetOf := func(f file) string {
		written, ok := strings.CutPrefix(strings.TrimRight(f.data, "\r\n"), prefix)
		if !ok || !f.regular() || written == "" || strings.Contains(written, "\x00") {
			return ""
		}
		return c.follow(from(base, written))
	}
	target := targetOf(now)
	// An empty file is being written, and git refuses it.
	if !c.writable(path) || now.data == "" {
		return target
	}
	was := c.original(path, now)
	switch {
	case fspath.Within(target, string(c.state)) && now.equal(was):
		c.replace(path, now, file{})
		return ""
	case now.equal(was), target != "" && allowed(target):
		return target
	}
	c.replace(path, now, was)
	return targetOf(was)
}

// repository checks all that git reads in a git folder, when it works in top.
func (c *check) repository(gitDir, top string) {
	common := gitDir
	path := c.follow(gitDir + "/commondir")
	shared := c.pointer(path, c.read(path), "", gitDir, func(target string) bool { return filepath.Dir(gitDir) == target+"/worktrees" })
	if shared != "" {
		common = shared
		c.vouched = c.vouched && c.oldRepository(common, false)
	}
	c.place.gitDir, c.place.common = gitDir, common
	c.noteGitDir(common)
	c.noteGitDir(gitDir)

	own := &scope{gitDir: gitDir, top: top, lendTo: common}
	settings := slices.Concat(c.userSettings(), c.settings(common+"/config", own, 0))
	own.lendTo = gitDir
	settings = append(settings, c.settings(gitDir+"/config.worktree", own, 0)...)
	c.hooks(settings, top)
	if !c.writable(gitDir) && !c.writable(common) {
		return
	}

	// These folders name remotes in an old format, which git no longer writes.
	for _, folder := range []string{c.follow(common + "/remotes"), c.follow(common + "/branches")} {
		for _, name := range c.list(folder) {
			c.pin(folder + "/" + name)
		}
	}
	c.filterLines(common+"/objects/info/alternates", func(line string) bool { return c.safeAlternate(from(common+"/objects", line)) && line[0] != '"' })
	c.stoppedCommands(gitDir)
	for _, folder := range []string{gitDir, common + "/modules", common + "/worktrees"} {
		c.enqueueOnce(visit{path: folder, urgent: true})
	}
	if c.vouched {
		for _, path := range []string{common + "/info/attributes", common + "/info/exclude"} {
			c.noteToolSetting(path, !peek(path).exists())
		}
	}
}

// safeAlternate reports whether git may borrow objects from a folder. A fetch runs git in the folder above it.
func (c *check) safeAlternate(objects string) bool {
	objects = realPath(objects)
	if !c.writable(objects) {
		return objects != "" && !fspath.Within(objects, string(c.state))
	}
	c.enqueueOnce(visit{path: filepath.Dir(objects), urgent: true})
	return filepath.Base(objects) == "objects" && isGitDir(existsIn(filepath.Dir(objects)))
}

// follow resolves a path. It sets aside the links on the way that are not the user's.
func (c *check) follow(path string) string {
	return resolve(path, func(link string) string {
		if kept := c.pin(link); kept.link() {
			return kept.data
		}
		return ""
	})
}

// pin puts back the user's version of a file or link, and returns what is then there.
func (c *check) pin(path string) file {
	now := c.read(path)
	if !c.writable(path) || !now.exists() || now.folder() || strings.HasSuffix(path, asideSuffix) && !now.link() {
		return now
	}
	was := c.original(path, now)
	if now.equal(was) {
		return now
	}
	if config := c.configs[path]; config != nil {
		was = config.accepted
	}
	c.replace(path, now, was)
	return was
}

// original returns the user's version of the file that is now at path.
func (c *check) original(path string, now file) file {
	if was, seen := c.originals[path]; seen {
		return was
	}
	was, since := now, c.since(path)
	switch {
	case since != never && (!c.vouched || now.changed >= since):
		was = c.state.trusted(path)
	case now.changed < c.began:
		c.failure = cmp.Or(c.failure, c.state.trust(path, now))
	}
	c.originals[path] = was
	return was
}

// read returns what is at path, and has the place checked again when that changes.
func (c *check) read(path string) (now file) {
	c.dependOn(path)
	glance, err := statAt(unix.AT_FDCWD, path)
	if !glance.exists() && !errors.Is(err, fs.ErrPermission) {
		return file{}
	}
	if c.writable(path) && glance.regular() {
		c.events.watch(path, fileEvents)
	}
	if was := c.originals[path]; was.exists() && was.stamp == peek(path).stamp && was.changed < c.own.Start {
		return was
	}
	_ = c.forcing(path, func() (err error) {
		now, err = read(path)
		return err
	})
	return now
}

// list is read for a folder.
func (c *check) list(folder string) (found []string) {
	c.dependOn(folder + "/")
	_ = c.forcing(folder, func() (err error) {
		found, err = list(folder)
		return err
	})
	return found
}

// dependOn takes a path, or a folder with a final slash for all its entries.
func (c *check) dependOn(path string) {
	if !c.writable(path) || c.triggers[path][c.place.path] && c.checked[path] {
		return
	}
	c.checked[path] = true
	for step := path; c.writable(step); step = filepath.Dir(step) {
		if c.triggers[step] == nil {
			c.triggers[step] = map[string]bool{}
			if step != path {
				c.events.watch(step, folderEvents)
			}
		}
		c.triggers[step][c.place.path] = true
	}
}
