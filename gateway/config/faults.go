package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"gw/gateway/internal/naming"
)

const maxFaultsShown = 100

// checker collects what is wrong with a document.
type checker struct {
	*document
	// dir is the folder in which relative paths begin.
	dir              string
	faults, warnings []finding
	// broken holds each key with a fault in or under it, so that the fault's consequences go unreported.
	broken map[key]bool
	// tables receives the services, in a map for each protocol.
	tables map[string]reflect.Value
}

type finding struct {
	offset  int
	message string
}

func (c *checker) fault(at key, format string, args ...any) {
	c.faults = append(c.faults, finding{c.offset(at), fmt.Sprintf(format, args...)})
	for ; at != ""; at = at.parent() {
		c.broken[at] = true
	}
}

func (c *checker) warn(at key, format string, args ...any) {
	c.warnings = append(c.warnings, finding{c.offset(at), fmt.Sprintf(format, args...)})
}

// lines puts findings in the file's order, each after its file name and line.
func (c *checker) lines(findings []finding) (lines []string) {
	slices.SortFunc(findings, func(a, b finding) int { return cmp.Or(a.offset-b.offset, cmp.Compare(a.message, b.message)) })
	line, counted := 1, 0
	for _, f := range findings {
		line, counted = line+bytes.Count(c.text[counted:f.offset], []byte("\n")), f.offset
		lines = append(lines, fmt.Sprintf("%s:%d: %s", c.name, line, conceal(strings.ReplaceAll(f.message, "\n", `\n`))))
	}
	return lines
}

func (c *checker) failure() error {
	lines := c.lines(c.faults)
	if more := len(lines) - maxFaultsShown; more > 0 {
		lines = append(lines[:maxFaultsShown], fmt.Sprintf("%s: and %d more", c.name, more))
	}
	return errors.New(strings.Join(lines, "\n"))
}

var (
	wordPattern  = lazyRegexp(`[\w+=.~-]{16,}`)
	loginPattern = lazyRegexp(`(?i)(https?://|proxy\s*=\s*["'])[^/\s]*@`)
)

func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// conceal takes whatever looks like a credential out of a message.
func conceal(message string) string {
	return hideCredentials(wordPattern().ReplaceAllStringFunc(hideLogins(message), func(word string) string {
		if naming.LooksLikeValue(word) {
			return "[hidden]"
		}
		return word
	}))
}

func hideLogins(text string) string { return loginPattern().ReplaceAllString(text, "$1[hidden]@") }
