package gitguard

import (
	"errors"
	"fmt"
	"os"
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
// has it, which the run could read through git anyway.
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
		if err := g.keepAsStaged(p, paths); err != nil {
			return nil, nil, err
		}
		staged := g.state.run(g.own.ID) + "/index-" + digest(top)
		if err := g.checkOut(p, paths, staged); err != nil && !errors.Is(err, errNoGit) {
			notes = append(notes, fmt.Sprintf("cannot tell whether git tracks the hidden %s, so do not let the run commit it: %v", paths[0], err))
		}
		for _, path := range paths {
			standIn, covered := peek(staged+"/"+path), peek(top+"/"+path)
			nested := slices.ContainsFunc(paths, func(other string) bool { return other != path && fspath.Within(path, other) })
			if nested || !standIn.exists() || standIn.mode&unix.S_IFMT != covered.mode&unix.S_IFMT {
				continue
			}
			mount := sandbox.Mount{Source: staged + "/" + path, Target: top + "/" + path}
			// A checkout must be able to add files to a folder, or the next commit would record them as deleted.
			if standIn.folder() && g.writable(mount.Target) {
				mount.Writable = true
				g.own.StandIns = append(g.own.StandIns, folderStandIn{mount.Target, mount.Source, treeDigest(mount.Source)})
			}
			mounts = append(mounts, mount)
		}
	}
	return mounts, notes, nil
}

// folderStandIn is the copy that a run has in place of a hidden folder, with its treeDigest at the start.
type folderStandIn struct{ Folder, Copy, Digest string }

// treeDigest changes with any name or content at or below path.
func treeDigest(path string) string {
	f, _ := read(path)
	sum := f.digest()
	for _, name := range names(path) {
		sum = digest(sum + name + treeDigest(path+"/"+name))
	}
	return sum
}

// collectStandIns saves the stand-ins in which the run wrote.
func (g *guard) collectStandIns() {
	for _, standIn := range g.own.StandIns {
		if !peek(standIn.Copy).exists() || treeDigest(standIn.Copy) == standIn.Digest {
			continue
		}
		saved := g.asidePath(standIn.Folder, "")
		if makeFolder(filepath.Dir(saved)) == nil && g.forcing(standIn.Copy, func() error { return os.Rename(standIn.Copy, saved) }) == nil {
			g.report(finding{Kind: hiddenFolder, Path: standIn.Folder, Saved: saved})
		}
	}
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

// keepAsStaged has the run's git ignore the paths, and take each that it tracks to be as the index has it. The
// stand-in alone would not do after a checkout, which cannot replace it.
func (g *guard) keepAsStaged(p *place, paths []string) error {
	var ignored, filtered string
	for _, path := range paths {
		pattern := "/" + strings.NewReplacer(" ", "[[:space:]]", "\t", "[[:space:]]", "\n", "[[:space:]]").Replace(escapePattern(path))
		ignored += pattern + "\n"
		filtered += pattern + " filter=gw-hidden\n" + pattern + "/** filter=gw-hidden\n"
	}
	c := &check{guard: g, place: p}
	settings := append(c.userSettings(), c.settings(p.common+"/config", &scope{gitDir: p.gitDir, top: p.path}, 0)...)
	start := g.lentFiles(g.own.ID, p.gitDir)
	// extend lends a copy of one of the user's lists, with more lines.
	extend := func(key, name, lines string) error {
		list := g.own.User.Folder + "/" + name
		for _, setting := range settings {
			if setting.Key == key {
				list = from(p.path, g.expandHome(setting.Value))
			}
		}
		// A run could have made a list in its folders a link to any file of the user's.
		users, _ := read(resolve(list, func(link string) (target string) {
			if !g.writable(link) {
				target, _ = os.Readlink(link)
			}
			return target
		}))
		if !users.regular() {
			users = file{}
		}
		setting := gitconfig.Setting{Key: key, Value: lentFolder + "/" + filepath.Base(start) + "." + name}
		return errors.Join(appendTo(start+"."+name, users.data+"\n"+lines), appendTo(start+".gw", setting.Text()))
	}
	filter := gitconfig.Setting{Key: "filter.gw-hidden.clean", Value: "git cat-file blob :0:%f"}
	return errors.Join(extend("core.excludesfile", "ignore", ignored), extend("core.attributesfile", "attributes", filtered), appendTo(start+".gw", filter.Text()))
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
	output, err := g.git(p, objects.String(), "cat-file", "--batch=%(objectsize) %(objecttype)")
	rest := string(output)
	for _, entry := range entries {
		var header string
		header, rest, _ = strings.Cut(rest, "\n")
		length, kind, _ := strings.Cut(header, " ")
		size, malformed := strconv.Atoi(length)
		if malformed != nil || kind == "missing" || size >= len(rest) {
			continue
		}
		// A run could stage a commit or tree of another repository, named as an alternate, to learn what that holds.
		if kind == "blob" {
			err = errors.Join(err, putBelow(into+"/"+entry.path, file{mode: entry.mode, data: rest[:size]}))
		}
		rest = rest[size+1:]
	}
	return err
}
