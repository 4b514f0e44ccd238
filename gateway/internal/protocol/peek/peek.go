// Package peek lets rules read the beginning of an action's input, and leaves the input whole.
package peek

import (
	"bytes"
	"io"
)

// Max is the most that is read for the rules, in bytes.
const Max = 4 << 20

// Reader keeps what is read through it, and how the input ended.
type Reader struct {
	input io.Reader
	Seen  []byte
	Err   error
}

// New reads from input. A nil input is empty.
func New(input io.Reader) *Reader {
	if input == nil {
		return &Reader{Err: io.EOF}
	}
	return &Reader{input: input}
}

func (r *Reader) Read(p []byte) (n int, err error) {
	if r.Err == nil {
		n, r.Err = r.input.Read(p)
		r.Seen = append(r.Seen, p[:n]...)
	}
	return n, r.Err
}

// Replay reads the input from its beginning.
func (r *Reader) Replay() io.Reader {
	if r.Err != nil {
		return bytes.NewReader(r.Seen)
	}
	return io.MultiReader(bytes.NewReader(r.Seen), r.input)
}
