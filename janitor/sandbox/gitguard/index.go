package gitguard

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gw/janitor/sandbox/fspath"
	"gw/janitor/sandbox/gitguard/gitconfig"
	"gw/janitor/sandbox/homes"
)

// gitTime bounds a git command, which a pipe in place of a file would stop for ever.
const gitTime = 10 * time.Second

var errNoGit = errors.New("git is not installed")

// findGit returns the first git in the user's PATH that no run could have put there, or "".
func (g *guard) findGit() string {
	shared, err := homes.Store(g.state).Shared()
	if err != nil {
		return ""
	}
	for _, folder := range filepath.SplitList(g.own.User.Path) {
		if !filepath.IsAbs(folder) {
			continue
		}
		trusted := true
		path := resolve(folder+"/git", func(link string) string {
			trusted = trusted && !fspath.WithinSet(link, shared)
			target, _ := os.Readlink(link)
			return target
		})
		if trusted && !fspath.WithinSet(path, shared) && unix.Access(path, unix.X_OK) == nil {
			return path
		}
	}
	return ""
}

// git runs a command that reads a repository's index and objects, and none of its settings: for those, git is
// given an empty common folder.
func (g *guard) git(p *place, input string, args ...string) ([]byte, error) {
	program := g.findGit()
	if program == "" {
		return nil, errNoGit
	}
	format := "sha1"
	config, _ := read(p.common + "/config")
	entries, _ := gitconfig.Parse([]byte(config.data))
	if slices.ContainsFunc(entries, func(e gitconfig.Entry) bool { return e.Key == "extensions.objectformat" && e.Value == "sha256" }) {
		format = "sha256"
	}
	neutral := g.state.path("empty-" + format)
	if !peek(neutral + "/config").exists() {
		text := "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = " + format + "\n"
		if err := errors.Join(os.MkdirAll(neutral+"/refs", 0o700), put(neutral+"/config", file{mode: 0o600, data: text})); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), gitTime)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	var complaint bytes.Buffer
	command.Dir, command.Stdin, command.Stderr = neutral, strings.NewReader(input), &complaint
	command.Env = []string{
		"GIT_DIR=" + p.gitDir, "GIT_COMMON_DIR=" + neutral, "GIT_OBJECT_DIRECTORY=" + p.common + "/objects", "GIT_WORK_TREE=" + neutral,
		"GIT_CONFIG_NOSYSTEM=1", "GIT_NO_REPLACE_OBJECTS=1", "GIT_LITERAL_PATHSPECS=1",
	}
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("git %s in %s: %w: %s", args[0], p.path, err, bytes.TrimSpace(complaint.Bytes()))
	}
	return output, nil
}

// tracked is an entry of the index.
type tracked struct {
	mode         uint32
	object, path string
}

// gitlinkMode marks a submodule.
const gitlinkMode = 0o160000

// index returns the entries at or below the given paths, or with none given all entries.
func (g *guard) index(p *place, paths ...string) (entries []tracked, err error) {
	output, err := g.git(p, "", append([]string{"ls-files", "--stage", "-z", "--"}, paths...)...)
	for line := range strings.SplitSeq(string(output), "\x00") {
		facts, path, _ := strings.Cut(line, "\t")
		mode, rest, _ := strings.Cut(facts, " ")
		object, _, _ := strings.Cut(rest, " ")
		if number, err := strconv.ParseUint(mode, 8, 32); err == nil && filepath.IsLocal(path) {
			entries = append(entries, tracked{uint32(number), object, path})
		}
	}
	return entries, err
}

// queueSubmodules queues the folders that .gitmodules names, since `git status` runs git in each.
func (c *check) queueSubmodules() {
	modules, _ := read(c.place.path + "/.gitmodules")
	entries, _ := gitconfig.Parse([]byte(modules.data))
	for _, entry := range entries {
		if section, name := generalKey(entry.Setting); section == "submodule.*" && name == "path" {
			c.enqueueOnce(visit{path: filepath.Join(c.place.path, entry.Value), urgent: true})
		}
	}
}

// queueGitlinks queues the submodules in each index that the run may have changed. It is false if there were none.
func (g *guard) queueGitlinks() bool {
	for _, p := range g.places {
		if p.linked || p.gitDir == "" || p.gitDir == p.path {
			continue
		}
		p.linked = true
		changed := func(path string) bool { return peek(path).changed >= g.own.Start }
		if !changed(p.gitDir+"/index") && !changed(p.path+"/.gitmodules") && g.oldRepository(p.gitDir, false) {
			continue
		}
		entries, _ := g.index(p)
		for _, entry := range entries {
			if entry.mode == gitlinkMode {
				g.enqueue(visit{path: filepath.Join(p.path, entry.path), urgent: true})
			}
		}
	}
	return len(g.urgent) > 0
}
