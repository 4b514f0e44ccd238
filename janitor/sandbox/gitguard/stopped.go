package gitguard

import (
	"slices"
	"strings"

	"gw/janitor/sandbox/gitguard/gitconfig"
)

// stoppedCommands cleans what `git rebase --continue` and its like would read. It waits until no run is left
// there, because a rebase that is under way reads the same files.
func (c *check) stoppedCommands(gitDir string) {
	files := map[string]func(line string) bool{
		"rebase-merge/git-rebase-todo": harmlessStep,
		"rebase-merge/strategy":        builtInStrategy,
		"rebase-apply/strategy":        builtInStrategy,
		"rebase-apply/apply-opt":       harmlessApplyOptions,
		"sequencer/todo":               harmlessStep,
		"sequencer/opts":               harmlessPickOption,
	}
	for name, harmless := range files {
		path := gitDir + "/" + name
		if !peek(path).exists() {
			continue
		}
		if c.final && len(c.live(path)) == 0 {
			c.filterLines(path, harmless)
		} else if path = c.follow(path); c.writable(path) {
			c.original(path, c.read(path))
		}
	}
}

// filterLines sets a file aside if it has a line that is neither the user's nor harmless, and leaves the others.
func (c *check) filterLines(path string, harmless func(line string) bool) {
	path = c.follow(path)
	now := c.read(path)
	if !c.writable(path) || !now.exists() || now.folder() {
		return
	}
	was := c.original(path, now)
	if now.equal(was) {
		return
	}
	users := map[string]bool{"": true}
	for line := range strings.SplitSeq(was.data, "\n") {
		users[line] = true
	}
	lines := slices.DeleteFunc(strings.Split(now.data, "\n"), func(line string) bool {
		return !users[line] && (strings.Contains(line, "\x00") || !harmless(line))
	})
	rest := file{mode: now.mode, data: strings.Join(lines, "\n")}
	if !now.regular() {
		rest = was
	}
	if !rest.equal(now) {
		c.replace(path, now, rest)
	}
}

func harmlessStep(line string) bool {
	const steps = "pick p revert reword r edit e squash s fixup f drop d label l reset t merge m break b update-ref u noop"
	words := strings.Fields(line)
	// A line that starts with no letter is a comment, whatever core.commentChar is, or an error.
	return len(words) == 0 || words[0][0] < 'A' || slices.Contains(strings.Fields(steps), words[0])
}

// builtInStrategy is false for a name that git would run as a program.
func builtInStrategy(name string) bool {
	return slices.Contains([]string{"ort", "recursive", "resolve", "octopus", "ours", "subtree"}, name)
}

// harmlessPickOption takes a line of the options of a cherry-pick or revert, which are in the format of git's settings.
func harmlessPickOption(line string) bool {
	entries, err := gitconfig.Parse([]byte("[options]\n" + line))
	return err == nil && !strings.Contains(line, `\`) && !slices.ContainsFunc(entries, func(entry gitconfig.Entry) bool {
		return entry.Key == "options.strategy" && !builtInStrategy(entry.Value)
	})
}

// harmlessApplyOptions takes the quoted options that `git am` hands to `git apply`, some of which name a file to write.
func harmlessApplyOptions(line string) bool {
	return !slices.ContainsFunc(strings.Fields(line), func(word string) bool {
		option, _, _ := strings.Cut(strings.TrimRight(word, "'0123456789"), "=")
		known := []string{"'-C", "'-p", "'--whitespace", "'--ignore-whitespace", "'--ignore-space-change", "'--reject", "'--include", "'--exclude"}
		return !slices.Contains(known, option)
	})
}
