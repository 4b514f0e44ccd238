package mcp

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"unicode/utf8"
)

// How much of a stream is put before a model, which pays for every byte.
const (
	maxText   = 48 << 10
	maxBinary = 3 << 10
)

// Output is the beginning of a stream.
type Output struct {
	Text   string `json:"text,omitempty"`
	Base64 string `json:"base64,omitempty"`
	Size   int    `json:"size" jsonschema:"the whole stream's size in bytes"`
	Note   string `json:"note,omitempty" jsonschema:"present if text is not the whole stream"`
}

// capture keeps a stream's beginning and counts the rest, so that the action still reaches its end.
type capture struct {
	kept []byte
	size int
}

func (c *capture) Write(p []byte) (int, error) {
	c.kept = append(c.kept, p[:min(len(p), maxText-len(c.kept))]...)
	c.size += len(p)
	return len(p), nil
}

func (c *capture) output() Output {
	const rest = "Ask for less, or save it to a file with `gw http` or `gw ssh` in a shell."
	text := c.kept
	// The cut may have split a character.
	for c.size > maxText && len(text) > maxText-utf8.UTFMax+1 && !utf8.Valid(text) {
		text = text[:len(text)-1]
	}
	out := Output{Size: c.size}
	shown := len(text)
	if utf8.Valid(text) && bytes.IndexByte(text, 0) < 0 {
		out.Text = string(text)
	} else {
		shown = min(len(c.kept), maxBinary)
		out.Base64, out.Note = base64.StdEncoding.EncodeToString(c.kept[:shown]), "Binary, not UTF-8 text. "
	}
	if shown < c.size {
		out.Note += fmt.Sprintf("Truncated to the first %d of %d bytes. %s", shown, c.size, rest)
	}
	return out
}
