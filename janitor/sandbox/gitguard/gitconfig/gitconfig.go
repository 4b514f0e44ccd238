// Package gitconfig reads the format of git's settings, as git-config(1) gives it under "Syntax". It says where
// each entry stands in the text, so that a caller can take one out and leave the rest as it was.
package gitconfig

import (
	"bytes"
	"fmt"
	"strings"
)

// Setting is a key with one of its values.
type Setting struct {
	// Key is as `git config --list` prints it: in lower case, but for a quoted subsection.
	Key, Value string
	// Bare means that the key has no equals sign, which git reads as true.
	Bare bool
}

// Entry is a setting in a text. It spans text[Start:End], from its name to the end of its last line, less the line break.
type Entry struct {
	Setting
	Start, End int
}

// Split returns the key's parts. The subsection is empty if there is none.
func (s Setting) Split() (section, subsection, name string) {
	first, last := strings.IndexByte(s.Key, '.'), strings.LastIndexByte(s.Key, '.')
	if first < last {
		subsection = s.Key[first+1 : last]
	}
	return s.Key[:max(first, 0)], subsection, s.Key[last+1:]
}

// Text is the setting as two lines of a file, with its section's header.
func (s Setting) Text() string {
	header, subsection, name := s.Split()
	if strings.Count(s.Key, ".") > 1 {
		header += ` "` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(subsection) + `"`
	}
	if !s.Bare {
		name += ` = "` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(s.Value) + `"`
	}
	return "[" + header + "]\n\t" + name + "\n"
}

// Parse returns the entries of a file. If the text is malformed, it returns those before the fault, and an error
// that gives the line. It refuses a little that git takes, but on whose meaning git's versions and commands
// differ: a NUL byte, and a key outside any named section.
func Parse(text []byte) ([]Entry, error) {
	var entries []Entry
	var prefix string
	at := len(text) - len(bytes.TrimPrefix(text, []byte("\ufeff")))
	fail := func() ([]Entry, error) {
		return entries, fmt.Errorf("line %d is not in git's format", 1+bytes.Count(text[:at], []byte("\n")))
	}
	if nul := bytes.IndexByte(text, 0); nul >= 0 {
		at = nul
		return fail()
	}
	for at < len(text) {
		switch c := text[at]; {
		case isSpace(c) || c == '\n':
			at++
		case c == '#' || c == ';':
			at = lineEnd(text, at)
		case c == '[':
			section, length := parseHeader(text[at:lineEnd(text, at)])
			if length == 0 {
				return fail()
			}
			prefix, at = section+".", at+length
		default:
			entry, ok := parseEntry(text, at)
			if !ok || prefix == "" {
				return fail()
			}
			entry.Key = prefix + entry.Key
			entries, at = append(entries, entry), entry.End
		}
	}
	return entries, nil
}

// parseHeader reads the header at the start of a line. Its length is zero if it is malformed.
func parseHeader(line []byte) (section string, length int) {
	at := 1
	for at < len(line) && (isNameByte(line[at]) || at > 1 && line[at] == '.') {
		at++
	}
	name, rest := bytes.ToLower(line[1:at]), line[at:]
	quoted, hasSubsection := bytes.CutPrefix(bytes.TrimLeft(rest, " \t\r"), []byte(`"`))
	if hasSubsection && isSpace(rest[0]) {
		name = append(name, '.')
		for ; len(quoted) > 1 && quoted[0] != '"'; quoted = quoted[1:] {
			if quoted[0] == '\\' {
				quoted = quoted[1:]
			}
			name = append(name, quoted[0])
		}
		rest, hasSubsection = bytes.CutPrefix(quoted, []byte(`"`))
		if !hasSubsection {
			return "", 0
		}
	}
	if at == 1 || !bytes.HasPrefix(rest, []byte("]")) {
		return "", 0
	}
	return string(name), len(line) - len(rest) + 1
}

func parseEntry(text []byte, start int) (entry Entry, ok bool) {
	at := start
	for at < len(text) && (isLetter(text[at]) || at > start && isNameByte(text[at])) {
		at++
	}
	entry.Key, entry.Start = strings.ToLower(string(text[start:at])), start
	for at < len(text) && (text[at] == ' ' || text[at] == '\t') {
		at++
	}
	switch {
	case entry.Key == "":
	case at == lineEnd(text, at):
		entry.Bare, entry.End, ok = true, at, true
	case text[at] == '=':
		entry.Value, entry.End, ok = parseValue(text, at+1)
	}
	return entry, ok
}

// parseValue keeps the white space inside a value as it is. Before 2.45, git turned each tab there into a space.
func parseValue(text []byte, at int) (_ string, end int, ok bool) {
	var value, spaces []byte
	quoted := false
	for end = lineEnd(text, at); at < end; at++ {
		c := text[at]
		if !quoted && (c == '#' || c == ';') {
			break
		}
		if !quoted && isSpace(c) {
			if len(value) > 0 {
				spaces = append(spaces, c)
			}
			continue
		}
		value, spaces = append(value, spaces...), nil
		switch {
		case c == '"':
			quoted = !quoted
		case c != '\\':
			value = append(value, c)
		case at+1 == len(text):
		case at+1 == end:
			at = end + bytes.IndexByte(text[end:], '\n')
			end = lineEnd(text, at+1)
		default:
			at++
			escape := strings.IndexByte(`ntb\"`, text[at])
			if escape < 0 {
				return "", 0, false
			}
			value = append(value, "\n\t\b\\\""[escape])
		}
	}
	return string(value), end, !quoted
}

// lineEnd returns the index of the next LF or CRLF, or the text's length.
func lineEnd(text []byte, at int) int {
	length := bytes.IndexByte(text[at:], '\n')
	if length < 0 {
		return len(text)
	}
	return at + len(bytes.TrimSuffix(text[at:at+length], []byte("\r")))
}

func isSpace(c byte) bool  { return c == ' ' || c == '\t' || c == '\r' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

func isNameByte(c byte) bool { return isLetter(c) || c == '-' || '0' <= c && c <= '9' }
