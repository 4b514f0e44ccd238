package settings

import (
	"path/filepath"
	"slices"
	"strings"
)

// unsetName replaces a credential's variable in a shell's start-up file. The statement stays, so that the file's
// syntax holds, and the placeholder that gw gives the real variable is not overwritten.
const unsetName = "GW_REMOVED"

// cleanShell is for the start-up files of sh, bash, zsh, fish and csh.
func cleanShell(o Original) (Cleaned, error) {
	result := Cleaned{Text: []byte{}}
	for line := range strings.Lines(o.text()) {
		result.Includes = append(result.Includes, sourced(line)...)
	}
	// A file that is named for secrets holds them under any names, so it stays empty.
	name := strings.ToLower(filepath.Base(o.Name))
	if !isCredentialName(name) && !strings.Contains(name, "keys") && !strings.Contains(name, "tokens") && name != ".env" {
		result.Text = append(result.Text, cleanAssignments(o.text())...)
	}
	return result, nil
}

// cleanAssignments takes the credentials out of shell code. No one parser reads every shell, so it finds
// assignments by their look, in comments and aliases too.
func cleanAssignments(text string) string {
	var out strings.Builder
	for done, i := 0, 0; ; {
		for i < len(text) && !isTokenByte(text[i]) {
			i++
		}
		if i == len(text) {
			out.WriteString(text[done:])
			break
		}
		start := i
		for i < len(text) && isTokenByte(text[i]) {
			i++
		}
		if i == len(text) || text[start] == '-' || !assigns(text[:start], text[i]) || !isCredentialName(text[start:i]) {
			continue
		}
		rest := text[i+1:]
		// A quote in a comment opens nothing.
		if line := text[strings.LastIndexByte(text[:start], '\n')+1 : start]; strings.Contains(line, "#") {
			rest = rest[:span(rest, "\n")]
		}
		// A value that only names another variable holds no secret, and the file may need the name later.
		if value := rest[:shellWord(rest)]; !isTrivial(value) && !isReference(strings.Trim(value, `"`)) {
			out.WriteString(text[done:start] + unsetName + text[i:i+1] + "1")
			i += 1 + len(value)
			done = i
		}
	}
	return removeTokens(out.String())
}

// assigns reports whether a word is a variable that is being set, by what comes before it and the byte after it.
func assigns(before string, after byte) bool {
	if after != ' ' {
		return after == '='
	}
	const longestCommand = 40
	before = before[max(0, len(before)-longestCommand):]
	words := slices.DeleteFunc(strings.Fields(before[strings.LastIndexAny(before, "\n;#")+1:]), func(word string) bool { return word[0] == '-' })
	return len(words) == 1 && (words[0] == "set" || words[0] == "setenv")
}

// isReference reports whether a value is just $NAME or ${NAME}.
func isReference(value string) bool {
	name, ok := strings.CutPrefix(value, "$")
	return ok && !strings.ContainsFunc(strings.Trim(name, "{}"), func(r rune) bool { return r > 127 || !isTokenByte(byte(r)) })
}

// shellWord returns the length of the word at the start of text. A quote that is never closed is not part of it.
func shellWord(text string) int {
	var closers []byte
	opened := 0
	for i := 0; i < len(text); i++ {
		b, inside := text[i], byte(0)
		if len(closers) > 0 {
			inside = closers[len(closers)-1]
		} else {
			opened = i
		}
		switch {
		case inside != 0 && b == inside:
			closers = closers[:len(closers)-1]
		case inside == '\'':
		case b == '\\':
			i++
		case b == '(' && (inside != '"' || text[i-1] == '$'):
			closers = append(closers, ')')
		case inside == '"':
		case b == '"' || b == '\'' || b == '`':
			// After the value's start, a quote at a line's end closes the alias that holds the assignment.
			if inside == 0 && i > 0 && strings.TrimSpace(text[i+1:i+1+span(text[i+1:], "\n")]) == "" {
				return i
			}
			closers = append(closers, b)
		case inside == 0 && strings.IndexByte(" \t\r\n;&|)", b) >= 0:
			return i
		}
	}
	if len(closers) > 0 {
		return opened + span(text[opened:], "\n")
	}
	return len(text)
}

// sourced returns the files that a line reads with `source` or `.`, if it names them from the home or the root.
func sourced(line string) (names []string) {
	words := strings.Fields(line)
	for i := 1; i < len(words) && words[0][0] != '#'; i++ {
		if !slices.Contains([]string{"source", ".", `\.`}, words[i-1]) {
			continue
		}
		if name := homePath(words[i]); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// homePath returns the path that a shell word names, if it is absolute or begins with the home. Otherwise it is "".
func homePath(word string) string {
	name := strings.NewReplacer(`"`, "", `'`, "", ";", "", "${HOME}", "~", "$HOME", "~").Replace(word)
	if !strings.HasPrefix(name, "~/") && !strings.HasPrefix(name, "/") || strings.Contains(name, "$") {
		return ""
	}
	return name
}
