package gitguard

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"gw/janitor/sandbox"
	"gw/janitor/sandbox/fspath"
	"gw/janitor/sandbox/gitguard/gitconfig"
)

// standIns keeps the run's git from committing hidden paths as they appear. A tracked file is shown as the index
// has it, which the run could read through git anyway. The others are ignored.
func (g *guard) standIns(hidden []string) (mounts []sandbox.Mount, notes []string, err error) {
	byTop := map[string][]string{}
	for _, path := range hidden {
		if top := g.topOf(path); top != "" && !strings.Contains(path+"/", "/.git/") {
			byTop[top] = append(byTop[top], strings.TrimPrefix(path, top+"/"))
		}
	}
	for top, paths := range byTop {
		if g.places[top] == nil {
			g.checkPlace(top, false)
		}
		p := g.places[top]
		if p.gitDir == "" {
			continue
		}
		if err := g.ignore(p, paths); err != nil {
			return nil, nil, err
		}
		staged := g.state.run(g.own.ID) + "/index-" + digest(top)
		if err := g.checkOut(p, paths, staged); err != nil && !errors.Is(err, errNoGit) {
			notes = append(notes, fmt.Sprintf("cannot tell whether git tracks the hidden %s, so do not let the run commit it: %v", paths[0], err))
		}
		for _, path := range paths {
			standIn, covered := peek(staged+"/"+path), peek(top+"/"+path)
			nested := slices.ContainsFunc(paths, func(other string) bool { return other != path && fspath.Within(path, other) })
			if !nested && standIn.exists() && standIn.mode&unix.S_IFMT == covered.mode&unix.S_IFMT {
				mounts = append(mounts, sandbox.Mount{Source: staged + "/" + path, Target: top + "/" + path})
			}
		}
	}
	return mounts, notes, nil
}

// topOf returns the working tree that holds path, if the run can commit there.
func (g *guard) topOf(path string) string {
	for top := filepath.Dir(path); top == g.own.Top || g.writable(top) || g.own.Top != "" && fspath.Within(top, g.own.Top); top = filepath.Dir(top) {
		if peek(top + "/.git").exists() {
			return top
		}
	}
	return ""
}

// ignore gives the run's git a list of excluded files that has the user's own and these paths.
func (g *guard) ignore(p *place, paths []string) error {
	c := &check{guard: g, place: p}
	list := g.own.User.Ignore
	for _, setting := range append(c.userSettings(), c.settings(p.common+"/config", &scope{gitDir: p.gitDir, top: p.path}, 0)...) {
		if setting.Key == "core.excludesfile" {
			list = from(p.path, g.expandHome(setting.Value))
		}
	}
	// An earlier run could have made a list in its folders a link to any file of the user's.
	var users file
	if resolved := realPath(list); !g.writable(list) || resolved == list {
		users, _ = read(resolved)
	}
	text := users.data + "\n"
	for _, path := range paths {
		text += "/" + strings.NewReplacer(" ", `\ `, "\n", "?").Replace(escapePattern(path)) + "\n"
	}
	start := g.lentFiles(g.own.ID, p.gitDir)
	setting := gitconfig.Setting{Key: "core.excludesfile", Value: lentFolder + "/" + filepath.Base(start) + ".ignore"}
	return errors.Join(appendTo(start+".ignore", text), appendTo(start+".gw", setting.Text()))
}

// checkOut writes the index's version of the paths into a folder. It applies no filter, since one may decrypt.
func (g *guard) checkOut(p *place, paths []string, into string) error {
	entries, err := g.index(p, paths...)
	if len(entries) == 0 {
		return err
	}
	var objects strings.Builder
	for _, entry := range entries {
		objects.WriteString(entry.object + "\n")
		if entry.mode == gitlinkMode {
			_ = makeFolder(into + "/" + entry.path)
		}
	}
	output, err := g.git(p, objects.String(), "cat-file", "--batch=%(objectsize)")
	rest := string(output)
	for _, entry := range entries {
		var header string
		header, rest, _ = strings.Cut(rest, "\n")
		size, missing := strconv.Atoi(header)
		if missing != nil || size >= len(rest) {
			continue
		}
		if entry.mode != gitlinkMode {
			err = errors.Join(err, putBelow(into+"/"+entry.path, file{mode: entry.mode, data: rest[:size]}))
		}
		rest = rest[size+1:]
	}
	return err
}
