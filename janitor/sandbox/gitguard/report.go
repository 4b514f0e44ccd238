package gitguard

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

type findingKind int

// Findings are told in this order.
const (
	stuckFile findingKind = iota
	takenSetting
	movedFile
	removedHook
	changedRemote
	hiddenFolder
	toolSetting
)

// maxTold bounds the lines of a summary, and the names in one line.
const maxTold = 10

// finding is something that the user should hear of.
type finding struct {
	Kind findingKind
	// Detail is a setting's key, or an error. Saved is where the thing is now.
	Path, Detail, Saved string
}

const findingFormat = "%d %q %q %q\n"

// report notes a finding for the summary of the guard's run, and of any other that may have caused it.
func (g *guard) report(f finding) {
	if g.told[f] {
		return
	}
	g.told[f] = true
	ids := []string{g.own.ID}
	if f.Kind == takenSetting {
		for _, other := range g.live(f.Path) {
			ids = append(ids, other.ID)
		}
	}
	for _, id := range slices.Compact(ids) {
		_ = appendTo(g.state.run(id)+"/"+foundFile, fmt.Sprintf(findingFormat, f.Kind, f.Path, f.Detail, f.Saved))
	}
}

// collect returns the lines that tell a run's findings, and forgets them.
func (s state) collect(id string) []string {
	// A guard that is still at work starts a new file.
	taken := s.run(id) + "/told"
	if os.Rename(s.run(id)+"/"+foundFile, taken) != nil {
		return nil
	}
	text, _ := os.ReadFile(taken)
	var findings []finding
	for line := range strings.Lines(string(text)) {
		var f finding
		if _, err := fmt.Sscanf(line, findingFormat, &f.Kind, &f.Path, &f.Detail, &f.Saved); err == nil {
			findings = append(findings, f)
		}
	}
	slices.SortFunc(findings, func(a, b finding) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Path, b.Path), cmp.Compare(a.Saved, b.Saved), cmp.Compare(a.Detail, b.Detail))
	})
	findings = slices.Compact(findings)
	lines, all := describe(findings, maxTold), describe(findings, len(findings))
	if len(lines) <= maxTold && slices.Equal(lines, all) && !slices.ContainsFunc(findings, func(f finding) bool { return f.Saved != "" }) {
		return lines
	}
	// The list also says where each saved file came from.
	list := s.path("aside", id, "list.txt")
	var listed strings.Builder
	for _, line := range all {
		quoted := fmt.Sprintf("%q", line)
		listed.WriteString(quoted[1:len(quoted)-1] + "\n")
	}
	if os.MkdirAll(filepath.Dir(list), 0o700) != nil || appendTo(list, listed.String()) != nil {
		return all
	}
	if len(lines) > maxTold || !slices.Equal(lines, all) {
		return append(lines[:min(len(lines), maxTold)], "the whole list is in "+list)
	}
	return lines
}

// describe takes sorted findings, and names at most the given number in one line.
func describe(findings []finding, most int) (lines []string) {
	for len(findings) > 0 {
		f, named := findings[0], []string(nil)
		for len(findings) > 0 && findings[0].Kind == f.Kind && findings[0].Saved == f.Saved && (f.Kind == toolSetting || findings[0].Path == f.Path) {
			named, findings = append(named, cmp.Or(findings[0].Detail, findings[0].Path)), findings[1:]
		}
		names := strings.Join(named[:min(len(named), most)], ", ")
		if len(named) > most {
			names += fmt.Sprintf(" and %d more", len(named)-most)
		}
		switch f.Kind {
		case stuckFile:
			lines = append(lines, fmt.Sprintf("could not set aside %s (%s); look at it before you use git there", f.Path, names))
		case takenSetting:
			lines = append(lines, fmt.Sprintf("set aside %s from %s; to keep that, append %s to the file", names, f.Path, f.Saved))
		case movedFile:
			lines = append(lines, fmt.Sprintf("set aside %s, which git could have acted on; it is now %s", f.Path, f.Saved))
		case removedHook:
			lines = append(lines, fmt.Sprintf("the hook %s was removed during the run; a copy is at %s", f.Path, f.Saved))
		case changedRemote:
			lines = append(lines, fmt.Sprintf("%s changed in %s during the run; check that before you fetch or push", names, f.Path))
		case hiddenFolder:
			lines = append(lines, fmt.Sprintf("the hidden %s is unchanged; the run's version of it is at %s", f.Path, f.Saved))
		case toolSetting:
			lines = append(lines, "tools' settings changed during the run; review them before you use them: "+names)
		}
	}
	return lines
}
