// Package naming says what can be a name in gw.toml, and notices a credential that was pasted in a name's place.
package naming

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

// IsName reports whether text can name a secret, a service, a profile or a node.
func IsName(text string) bool {
	return text != "" && len(text) <= 64 && strings.Trim(text, alphanumeric+"._-") == "" && strings.Contains(alphanumeric, text[:1])
}

// CheckSecretName refuses a bad name without quoting it, as it may be the secret's value.
func CheckSecretName(name string) error {
	if LooksLikeValue(name) {
		return errors.New("that name looks like a credential; give a name such as github-token, and the value on stdin")
	}
	if !IsName(name) {
		return errors.New("a secret's name has 1 to 64 letters, digits, dots, dashes and underscores, and starts with a letter or digit; try one like github-token")
	}
	return nil
}

var (
	vendorPattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(^|[=.])(gh[pousr]_|github_pat_|glpat-|[sr]k[-_]|xox[a-z]-|xapp-|A[KS]IA|eyJ|npm_|pypi-|hf_)`)
	})
	runPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[A-Za-z0-9]{16,}|[[:xdigit:]-]{32,}`) })
)

// LooksLikeValue is true of a word that begins like a vendor's token, or holds a long random run.
func LooksLikeValue(word string) bool {
	if len(word) >= 20 && vendorPattern().MatchString(word) && (word != strings.ToLower(word) || strings.ContainsAny(word, "0123456789")) {
		return true
	}
	return slices.ContainsFunc(runPattern().FindAllString(word, -1), func(run string) bool {
		// Random text changes between letters, capitals and digits far more often than words that are run together.
		changes := 0
		for i := 1; i < len(run); i++ {
			if was, is := rune(run[i-1]), rune(run[i]); unicode.IsDigit(was) != unicode.IsDigit(is) || unicode.IsLower(was) && unicode.IsUpper(is) {
				changes++
			}
		}
		return changes >= 6 && changes*5 >= len(run)
	})
}
