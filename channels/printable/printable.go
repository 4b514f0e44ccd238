// Package printable makes text that a caller chose safe to store and to show.
package printable

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Visible makes a caller's text fit to show on one line: control characters, bidirectional marks and
// bytes that are not UTF-8 are spelled out.
func Visible(text string) string {
	return EscapeInvisible(text, func(char string) string { return strings.Trim(strconv.Quote(char), `"`) })
}

// EscapeInvisible is Visible with another spelling.
func EscapeInvisible(text string, escape func(char string) string) string {
	var out strings.Builder
	out.Grow(len(text))
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(text[:size])
		} else {
			out.WriteString(escape(text[:size]))
		}
		text = text[size:]
	}
	return out.String()
}

// Shorten cuts text that is longer than limit bytes, between characters, and says how much is gone.
func Shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for limit > 0 && !utf8.RuneStart(text[limit]) {
		limit--
	}
	return text[:limit] + "… [" + strconv.Itoa(len(text)-limit) + " more bytes]"
}

// UTF8 turns a caller's bytes into a string that protobuf and JSON can carry.
func UTF8(b []byte) string { return strings.ToValidUTF8(string(b), "\uFFFD") }
