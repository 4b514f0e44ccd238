package textfile

import (
	"bytes"
	"errors"
	"strings"
	"unicode/utf8"
)

// MaxSecret is the most bytes that a secret may have.
const MaxSecret = 64 << 10

// CleanSecret returns a copy of value without what editors, shells and pasting add to a text. Binary
// data stays as it is. An error continues a sentence whose subject is the value.
func CleanSecret(value []byte) ([]byte, error) {
	if len(value) > MaxSecret {
		return nil, errors.New("is over the limit of 64 KiB; check that it is the credential alone")
	}
	text := Decode(value)
	control := func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' }
	if !utf8.Valid(value) && bytes.ContainsFunc(text, control) {
		return bytes.Clone(value), nil
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("has NUL bytes, as UTF-16 without a byte-order mark does; save it as UTF-8")
	}
	text = Trim([]byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))))
	if len(text) == 0 {
		return nil, errors.New("is empty; check the file, variable or command that it comes from")
	}
	if !bytes.Contains(text, []byte("-----BEGIN ")) || text[0] == '{' {
		return text, nil
	}
	return Tidy(text), nil
}
