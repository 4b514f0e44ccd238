// Package buffers lends byte slices, so that a transfer makes no garbage.
package buffers

import (
	"math/bits"
	"sync"
)

// Pool keeps buffers by their size, in powers of two. A buffer still holds its last borrower's bytes,
// so each kind of data has a pool of its own, and a borrower fills all that it passes on.
type Pool [bits.UintSize]sync.Pool

// Get returns a buffer of the given length.
func (p *Pool) Get(size int) *[]byte {
	class := bits.Len(uint(max(size, 1) - 1))
	buffer, ok := p[class].Get().(*[]byte)
	if !ok {
		return new(make([]byte, size, 1<<class))
	}
	*buffer = (*buffer)[:size]
	return buffer
}

// Put takes back a buffer that Get returned.
func (p *Pool) Put(buffer *[]byte) { p[bits.Len(uint(cap(*buffer)))-1].Put(buffer) }
