package sandbox

import (
	"os"
	"path/filepath"
	"strings"

	"gw/janitor/sandbox/fspath"
	"gw/janitor/sandbox/settings"
)

// Repository is the git repository that a working folder belongs to. Its paths are free of links.
type Repository struct {
	// Top is the top of the working tree, or empty if there is no repository.
	Top string
	// GitDir is the working tree's git folder. It is CommonDir or, for a linked worktree, lies inside that.
	// Both are empty if Top/.git points to a folder that does not point back.
	GitDir, CommonDir string
	// stranger is the folder that does not point back.
	stranger string
}

func (s Site) findRepository(folder string) Repository {
	for top := folder; !s.tooWide(top); top = filepath.Dir(top) {
		dotGit := filepath.Join(top, ".git")
		if fspath.IsDir(dotGit) {
			return Repository{Top: top, GitDir: dotGit, CommonDir: dotGit}
		}
		if fspath.Exists(dotGit) {
			return followPointer(top)
		}
	}
	return Repository{}
}

// followPointer reads a .git that is a file or a link. An earlier run could have written it, so its target
// counts only if that names this working tree in turn.
func followPointer(top string) Repository {
	dotGit := filepath.Join(top, ".git")
	gitDir := fspath.Resolve(dotGit)
	if !fspath.IsDir(gitDir) {
		gitDir = readPointer(dotGit, "gitdir:")
	}
	// The common folder is told by the layout, not by the commondir file, which a run could have written too.
	// Any folder may be named worktrees, so the one above it must be a git folder.
	common := filepath.Dir(filepath.Dir(gitDir))
	if gitDir == filepath.Join(common, "worktrees", filepath.Base(gitDir)) && !fspath.Within(gitDir, top) && isGitDir(common) &&
		readPointer(filepath.Join(gitDir, "gitdir"), "") == dotGit {
		return Repository{Top: top, GitDir: gitDir, CommonDir: common}
	}
	for _, config := range []string{"config", "config.worktree"} {
		text, _ := settings.Read(filepath.Join(gitDir, config))
		if tree := settings.GitValue(text, "core.worktree"); tree != "" && isGitDir(gitDir) && fspath.Resolve(fspath.From(gitDir, tree)) == top {
			return Repository{Top: top, GitDir: gitDir, CommonDir: gitDir}
		}
	}
	return Repository{Top: top, stranger: gitDir}
}

func isGitDir(dir string) bool {
	return dir != "" && fspath.Exists(filepath.Join(dir, "HEAD")) && fspath.Exists(filepath.Join(dir, "objects"))
}

// readPointer resolves the path that a file holds after a prefix. It returns "" if that leads nowhere.
func readPointer(file, prefix string) string {
	text, _ := settings.Read(file)
	name, ok := strings.CutPrefix(string(text), prefix)
	if name = strings.TrimSpace(name); !ok || name == "" {
		return ""
	}
	return fspath.Resolve(fspath.From(filepath.Dir(file), name))
}

// addRepository shows a working tree that is not shared read-only, or git would take its files for deleted.
func (v *View) addRepository() {
	repo := v.Repository
	if repo.Top != "" && !v.Plan.Entries.shows(repo.Top) {
		v.Plan.Entries[repo.Top] = entry{Kind: readOnly}
		if repo.CommonDir != "" && !v.readOnly {
			v.notice("the rest of %s is read-only, so git cannot switch branches or merge in this run; to let it, pass --write %[1]s", v.Short(repo.Top))
		}
	}
	if repo.stranger != "" && !v.Plan.Entries.shows(repo.stranger) {
		v.notice("git will not work here, because %s does not point back to this working tree; if it belongs to it, pass --write %[1]s", v.Short(repo.stranger))
	}
	if repo.CommonDir != "" && !v.readOnly {
		v.protectWorktrees(filepath.Join(repo.CommonDir, "worktrees"))
	}
}

// protectWorktrees keeps the run from pruning the worktrees that it cannot see. git keeps one whose .git
// exists. Should the run remove one by force, it removes only its own copy of the worktree's git folder.
func (v *View) protectWorktrees(dir string) {
	others, _ := os.ReadDir(dir)
	for _, other := range others {
		gitDir := filepath.Join(dir, other.Name())
		if gitDir == v.Repository.GitDir || fspath.Resolve(gitDir) != gitDir || !other.IsDir() {
			continue
		}
		text, _ := settings.Read(filepath.Join(gitDir, "gitdir"))
		name := fspath.From(gitDir, strings.TrimSpace(string(text)))
		dotGit := fspath.Resolve(name)
		if readPointer(dotGit, "gitdir:") != gitDir || v.Plan.Entries.shows(dotGit) {
			continue
		}
		v.Plan.Entries[gitDir], v.uses[gitDir] = entry{Kind: layered}, settings.Dropped
		// The folder is read-only, so that no work is done there in vain.
		if tree := filepath.Dir(dotGit); !v.tooWide(tree) && !v.holdsEntries(tree) {
			v.Plan.Entries[tree] = entry{Kind: folder}
		}
		v.Plan.Entries[dotGit] = entry{Kind: content, Content: []byte("gitdir: " + gitDir + "\n")}
		v.alias(name, dotGit)
	}
}
