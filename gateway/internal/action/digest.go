package action

import (
	"crypto/sha256"
	"hash"
	"sync"

	"gw/channels"
)

// Hashing is the slowest step of a transfer, so past inlineDigest it goes to another core, in blocks.
const (
	inlineDigest = 1 << 20
	digestBlock  = 256 << 10
	digestQueue  = 4
)

// digest takes the size and SHA-256 of a stream. Whoever adds to it must call sum.
type digest struct {
	size uint64
	hash hash.Hash
	// narrow keeps it from taking blocks.
	narrow bool
	// summed makes it ignore a Read that a channel left behind.
	summed bool

	block   *[]byte
	queue   chan *[]byte
	hashing sync.WaitGroup
}

func (d *digest) add(p []byte) {
	if len(p) == 0 || d.summed {
		return
	}
	if d.hash == nil {
		d.hash = sha256.New()
	}
	d.size += uint64(len(p))
	if d.narrow || d.size <= inlineDigest {
		d.hash.Write(p)
		return
	}
	if d.queue == nil {
		d.queue, d.block = make(chan *[]byte, digestQueue), emptyBlock()
		d.hashing.Go(func() {
			for block := range d.queue {
				d.hash.Write(*block)
				channels.Buffers.Put(block)
			}
		})
	}
	for len(p) > 0 {
		n := min(len(p), digestBlock-len(*d.block))
		*d.block, p = append(*d.block, p[:n]...), p[n:]
		if len(*d.block) == digestBlock {
			d.queue <- d.block
			d.block = emptyBlock()
		}
	}
}

func emptyBlock() *[]byte { return new((*channels.Buffers.Get(digestBlock))[:0]) }

func (d *digest) sum() (uint64, []byte) {
	d.summed = true
	if d.hash == nil {
		return 0, nil
	}
	if d.queue != nil {
		d.queue <- d.block
		close(d.queue)
		d.hashing.Wait()
	}
	return d.size, d.hash.Sum(nil)
}
