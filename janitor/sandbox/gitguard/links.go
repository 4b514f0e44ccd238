package gitguard

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Git writes its logs and messages through a link in a git folder, so such a link could change any file of the user's.

// gitSubfolders are those of a git folder in which git writes. One with another name than .git may also hold working trees.
var gitSubfolders = strings.Fields("info lfs logs modules objects rebase-apply rebase-merge refs reftable rr-cache sequencer worktrees")

// noteGitDir has the links checked in a git folder that its path does not reveal as one.
func (g *guard) noteGitDir(path string) {
	if _, known := g.otherGitDirs[path]; known || !g.writable(path) || strings.Contains(path+"/", "/.git/") {
		return
	}
	g.otherGitDirs[path] = g.oldRepository(path, false)
	g.enqueue(visit{path: path, urgent: true})
}

// gitDirAbove returns the git folder among whose files path lies, or "".
func (g *guard) gitDirAbove(path string) string {
	if top, _, found := strings.Cut(path, "/.git/"); found {
		return top + "/.git"
	}
	for step := path; len(g.otherGitDirs) > 0 && step != "/"; step = filepath.Dir(step) {
		_, known := g.otherGitDirs[filepath.Dir(step)]
		if known && (step == path || slices.Contains(gitSubfolders, filepath.Base(step))) {
			return filepath.Dir(step)
		}
	}
	return ""
}

// checkLink sets aside a link that is in a git folder and is not the user's.
func (g *guard) checkLink(path string, fresh bool) {
	gitDir := g.gitDirAbove(path)
	if gitDir == "" {
		return
	}
	// Hooks have a check of their own. Below "refs", that name is a part of a branch's.
	if above, _, inHooks := strings.Cut(path[len(gitDir):], "/hooks/"); inHooks && !strings.Contains(above+"/", "/refs/") {
		return
	}
	target, err := os.Readlink(path)
	// Git itself makes these: one to test the file system, and HEAD under core.preferSymlinkRefs.
	if err != nil || target == "testing" || strings.HasPrefix(target, "refs/") && !strings.Contains(target, "..") {
		return
	}
	old, other := g.otherGitDirs[gitDir]
	(&check{guard: g, place: &place{path: strings.TrimSuffix(gitDir, "/.git")}, vouched: !fresh && (old || !other)}).pin(path)
}
