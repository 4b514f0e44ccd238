package digest

import (
	"bytes"
	"crypto/sha256"
	"math/rand/v2"
	"testing"
)

func TestADigestIsThatOfTheWholeInAnyPieces(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random, text := rand.New(source), make([]byte, inlineDigest+3*digestQueue*digestBlock)
	_, _ = source.Read(text)
	for _, size := range []int{1, inlineDigest, inlineDigest + 1, inlineDigest + digestBlock, len(text) - 1, len(text)} {
		for _, longest := range []int{100, digestBlock, len(text)} {
			var d Digest
			reused := make([]byte, longest)
			for rest := text[:size]; len(rest) > 0; {
				n := copy(reused[:1+random.IntN(longest)], rest)
				d.Add(reused[:n])
				rest = rest[n:]
			}
			gotSize, got := d.Sum()
			if want := sha256.Sum256(text[:size]); gotSize != uint64(size) || !bytes.Equal(got, want[:]) {
				t.Errorf("%d bytes in pieces of up to %d: size %d and Digest %x, want %x", size, longest, gotSize, got, want)
			}
			if d.Add(text); d.size != gotSize {
				t.Errorf("%d bytes: what came after the sum was counted", size)
			}
		}
	}
}
