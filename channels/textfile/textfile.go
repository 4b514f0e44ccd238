// Package textfile reads text as editors, shells and pasting leave it.
package textfile

import (
	"bytes"
	"os"
	"strings"
	stdunicode "unicode"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode drops a byte-order mark, and turns UTF-16 that has one into UTF-8. Other bytes stay as they are.
func Decode(saved []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), saved) // Damaged UTF-16 becomes U+FFFD, not an error.
	return text
}

// Trim drops the white space around text, and the invisible characters that come along when it is copied.
func Trim(text []byte) []byte {
	return bytes.TrimFunc(text, func(r rune) bool { return stdunicode.IsSpace(r) || strings.ContainsRune("\u200b\u2060\ufeff", r) })
}

// Tidy is for keys, certificates and lists. It decodes text, trims each line and ends it with LF.
// Empty lines stay, so that the others keep their numbers.
func Tidy(saved []byte) (text []byte) {
	for lines := range bytes.Lines(Decode(saved)) {
		for line := range bytes.SplitSeq(Trim(lines), []byte("\r")) {
			text = append(append(text, Trim(line)...), '\n')
		}
	}
	return text
}

// Read returns a file's text, tidied.
func Read(path string) ([]byte, error) {
	saved, err := os.ReadFile(path)
	return Tidy(saved), err
}
