// Package urlpath reads the path of a URL in every way that a server might.
package urlpath

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"gw/gateway/policy"
)

const (
	// maxDecodings is how many servers in a row are assumed to decode a path.
	maxDecodings = 4
	// pathPunctuation is what net/url leaves alone. One other byte makes it encode the whole path afresh.
	pathPunctuation = "/-._~!$&'()*+,;=:@[]%"
)

// Check returns the path as it goes on the wire.
func Check(path string) (string, error) {
	switch decoded, err := url.PathUnescape(path); {
	case !strings.HasPrefix(path, "/"):
		return "", errors.New("the path must begin with a slash, as in /user; the service supplies the scheme and the host")
	case strings.Contains(path, "//"):
		return "", errors.New("the path holds //, which servers read in different ways; use one slash")
	case strings.ContainsAny(path, `#\`):
		return "", errors.New("the path holds a # or a backslash; leave it out, or write # as %23")
	case err != nil:
		return "", errors.New("the path holds a % without two hex digits; write a percent sign as %25")
	case strings.ContainsFunc(decoded, policy.IsControl):
		return "", errors.New("the path holds a control character, plain or encoded; leave it out")
	}
	return Escape(path, func(c rune) bool { return policy.IsAlphanumeric(c) || strings.ContainsRune(pathPunctuation, c) }), nil
}

// Readings lists the ways in which servers split a path: as it is, without `;params`, and the same
// again after each round of decoding, which turns %2F and %5C into separators.
func Readings(path string) ([]policy.Spelling, error) {
	var paths []policy.Spelling
	for range maxDecodings + 1 {
		for _, cutParams := range [...]bool{false, true} {
			if cutParams && !strings.Contains(path, ";") {
				continue
			}
			segments := strings.Split(path[1:], "/")
			for i, segment := range segments {
				if cutParams {
					segment, _, _ = strings.Cut(segment, ";")
				}
				segments[i] = unescape(segment)
				if MayClimb(segments[i]) {
					return nil, errors.New("the path holds a . or .. segment, or a disguise of one; write the path that it leads to")
				}
			}
			if !slices.ContainsFunc(paths, func(known policy.Spelling) bool { return slices.Equal(known.Exact, segments) }) {
				paths = append(paths, policy.SpellPath(segments))
			}
		}
		decoded := strings.ReplaceAll(unescape(path), `\`, "/")
		if decoded == path {
			return paths, nil
		}
		path = decoded
	}
	return nil, fmt.Errorf("the path is percent-encoded more than %d times over; encode it once", maxDecodings)
}

// MayClimb reports whether a segment may lead to its parent. It also looks for overlong UTF-8, which lax decoders turn into dots and slashes.
func MayClimb(segment string) bool {
	if trimmed := strings.TrimRight(segment, " "); trimmed == "." || trimmed == ".." {
		return true
	}
	return !utf8.ValidString(segment) && slices.ContainsFunc([]string{"\xc0", "\xc1", "\xe0\x80", "\xe0\x81", "\xf0\x80"},
		func(overlong string) bool { return strings.Contains(segment, overlong) })
}

// Escape percent-encodes each byte that raw does not accept.
func Escape(text string, raw func(rune) bool) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return !raw(r) }) {
		return text
	}
	var out []byte
	for _, c := range []byte(text) {
		if raw(rune(c)) {
			out = append(out, c)
		} else {
			out = fmt.Appendf(out, "%%%02X", c)
		}
	}
	return string(out)
}

// unescape leaves control characters and malformed escapes as they are, where net/url would give up.
func unescape(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	out := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '%' && i+2 < len(text) {
			if code, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil && !policy.IsControl(rune(code)) {
				c, i = byte(code), i+2
			}
		}
		out = append(out, c)
	}
	return string(out)
}

// ParsePattern reads a rule's path, in each way that Readings knows.
func ParsePattern(text string) ([]policy.Spelling, error) {
	if text == "**" {
		text = "/**"
	}
	if strings.Contains(text, "?") {
		return nil, errors.New("rules match the path without its query; remove the ? and what follows")
	}
	if err := policy.CheckStars(text, "/"); err != nil {
		return nil, err
	}
	path, err := Check(text)
	if err != nil {
		return nil, err
	}
	return Readings(policy.MarkStars(path))
}
