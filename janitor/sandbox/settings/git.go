package settings

import (
	"slices"
	"strings"

	"gw/janitor/sandbox/gitguard/gitconfig"
)

// GitValue returns the last value of a lower-case key such as core.worktree in a git config file, or "".
func GitValue(text []byte, key string) (value string) {
	entries, _ := gitconfig.Parse(text) // git reports a malformed file itself.
	for _, entry := range entries {
		if entry.Key == key && entry.Bare {
			value = "true"
		} else if entry.Key == key {
			value = entry.Value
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

// GitHoldsCredential reports whether a git config file has what looks like a credential, as in a remote's URL.
func GitHoldsCredential(text []byte) bool {
	entries, _ := gitconfig.Parse(text)
	return slices.ContainsFunc(entries, func(entry gitconfig.Entry) bool {
		section, _, name := entry.Split()
		return (section == "remote" || section == "http" || section == "submodule") && IsCredential(name, entry.Value)
	})
}

// gitNeeds are the settings that name a file or folder which holds no credential.
var gitNeeds = []string{"core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "init.templatedir", "gpg.allowedsignersfile"}

// gitCredentials hold or fetch a credential, though their names do not say so.
var gitCredentials = []string{"sendemail.smtppass", "http.cookiefile", "http.sslkey", "core.askpass"}

// cleanGit drops credential helpers too: they would fail in a run, and one may hold a password in its command.
func cleanGit(o Original) (result Cleaned, err error) {
	text := o.text()
	entries, err := gitconfig.Parse([]byte(text))
	if err != nil {
		return Cleaned{}, err
	}
	var kept strings.Builder
	done := 0
	for _, entry := range entries {
		section, _, name := entry.Split()
		switch key := section + "." + name; {
		case section == "credential", section != "alias" && isCredentialName(name) && !isTrivial(entry.Value), slices.Contains(gitCredentials, key):
			kept.WriteString(text[done:entry.Start])
			done = entry.End
		case key == "include.path" || key == "includeif.path":
			result.Includes = append(result.Includes, entry.Value)
		case slices.Contains(gitNeeds, key) && homePath(entry.Value) != "":
			result.Needs = append(result.Needs, entry.Value)
		}
	}
	result.Text = cleaned(kept.String() + text[done:])
	result.Signs = GitSigns(result.Text)
	return result, nil
}
