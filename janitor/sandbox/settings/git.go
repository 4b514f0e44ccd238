package settings

import (
	"slices"
	"strings"
)

// gitLine is a line of a git config file, with its continuations.
type gitLine struct {
	text string
	// section and key are in lower case. key is empty for a line that sets nothing.
	section, key, value string
}

func gitLines(text string) (lines []gitLine) {
	section, pending := "", ""
	for line := range strings.Lines(text + "\n") {
		if pending += line; strings.HasSuffix(strings.TrimRight(line, "\r\n"), `\`) && !strings.ContainsAny(pending, "#;") {
			continue
		}
		line, pending = pending, ""
		if header, ok := strings.CutPrefix(strings.TrimSpace(line), "["); ok {
			section = strings.ToLower(header[:span(header, " \t.]\"")])
			// A setting may follow the header on its line.
			end := strings.Index(line, `"]`) + 1
			end += span(line[end:], "]")
			if end+1 < len(line) && strings.TrimSpace(line[end+1:]) != "" {
				lines, line = append(lines, gitLine{text: line[:end+1] + "\n", section: section}), line[end+1:]
			} else {
				lines = append(lines, gitLine{text: line, section: section})
				continue
			}
		}
		key, value, assigned := strings.Cut(strings.TrimSpace(line), "=")
		if !assigned {
			value = "true"
		}
		lines = append(lines, gitLine{line, section, strings.ToLower(strings.TrimSpace(key)), gitValue(value)})
	}
	return lines
}

// gitValue unquotes a value, and drops its comment.
func gitValue(raw string) string {
	var value strings.Builder
	quoted := false
	for i := 0; i < len(raw) && (quoted || raw[i] != '#' && raw[i] != ';'); i++ {
		switch {
		case raw[i] == '"':
			quoted = !quoted
		case raw[i] == '\\' && i+1 < len(raw):
			if i++; raw[i] != '\n' {
				value.WriteByte(raw[i])
			}
		default:
			value.WriteByte(raw[i])
		}
	}
	return strings.TrimSpace(value.String())
}

// GitValue returns the last value of a lower-case name such as core.worktree in a git config file, or "".
func GitValue(text []byte, name string) (value string) {
	for _, line := range gitLines(string(text)) {
		if line.section+"."+line.key == name {
			value = line.value
		}
	}
	return value
}

// GitSigning are the settings that make git sign.
var GitSigning = []string{"commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated"}

// GitSigns reports whether a git config file turns signing on.
func GitSigns(text []byte) bool {
	return slices.ContainsFunc(GitSigning, func(name string) bool {
		return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(GitValue(text, name)))
	})
}

// gitNeeds are the settings that name a file or folder which holds no credential.
var gitNeeds = []string{"core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "init.templatedir", "gpg.allowedsignersfile"}

// cleanGit drops credential helpers too: they would fail in a run, and one may hold a password in its command.
func cleanGit(o Original) (Cleaned, error) {
	var kept strings.Builder
	var result Cleaned
	for _, line := range gitLines(o.text()) {
		switch name := line.section + "." + line.key; {
		case line.key != "" && line.section == "credential", isCredentialName(line.key) && !isTrivial(line.value),
			slices.Contains([]string{"sendemail.smtppass", "http.cookiefile", "http.sslkey", "core.askpass"}, name):
			continue
		case name == "include.path" || name == "includeif.path":
			result.Includes = append(result.Includes, line.value)
		case slices.Contains(gitNeeds, name) && homePath(line.value) != "":
			result.Needs = append(result.Needs, line.value)
		}
		kept.WriteString(line.text)
	}
	result.Text = cleaned(strings.TrimSuffix(kept.String(), "\n"))
	result.Signs = GitSigns(result.Text)
	return result, nil
}
