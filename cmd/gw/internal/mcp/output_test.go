package mcp

import (
	"encoding/base64"
	"strings"
	"testing"
)

func TestOutputIsBoundedAndSaysSo(t *testing.T) {
	full := strings.Repeat("a", maxText)
	for name, c := range map[string]struct{ stream, text, binary, note string }{
		"empty":           {},
		"text":            {stream: "é\n", text: "é\n"},
		"just fits":       {stream: full, text: full},
		"one more":        {stream: full + "b", text: full, note: "Truncated to the first 49152 of 49153 bytes"},
		"split character": {stream: full[3:] + "😀", text: full[3:], note: "Truncated to the first 49149 of 49153 bytes"},
		"not UTF-8":       {stream: "caf\xe9", binary: "caf\xe9", note: "Binary"},
		"large binary":    {stream: "\x00" + full, binary: "\x00" + full[:maxBinary-1], note: "Truncated to the first 3072 of 49153 bytes"},
	} {
		var kept capture
		for _, part := range []string{c.stream[:len(c.stream)/2], c.stream[len(c.stream)/2:]} {
			if n, err := kept.Write([]byte(part)); n != len(part) || err != nil {
				t.Fatal(n, err)
			}
		}
		got := kept.output()
		if got.Text != c.text || got.Base64 != base64.StdEncoding.EncodeToString([]byte(c.binary)) || got.Size != len(c.stream) ||
			!strings.Contains(got.Note, c.note) || (got.Note == "") != (c.note == "") {
			t.Errorf("%s: %d bytes of text, %d of base64, size %d, note %q", name, len(got.Text), len(got.Base64), got.Size, got.Note)
		}
	}
}
