package redact

import (
	"encoding/binary"
	"strings"
)

const (
	maxWindow, maxGram, hashBits = 32, 8, 20
	// shortGram is as much as is read through escapes.
	shortGram = 4
)

// filter rules out nearly every place in a text as the start of a match. It knows the window of each
// spelling, which is its first bytes, as many as the shortest spelling has, and every gram in that.
// A match shows itself in one of three ways:
//
//   - Its window stands in the text as it is. Then one of the grams at every stride bytes lies in it.
//   - An escape comes after a gram or more. Then a known gram ends where that escape begins.
//   - An escape comes sooner. Then a known gram is read from that escape on, as a window has room for two.
//
// Line breaks and the end of the text count as escapes. Where they are dense, only those are read that
// lie in a window's length of text without a seam: two bytes that no match has side by side.
// Denser still, that text must also be without a wall: an escape that no window can hold.
type filter struct {
	window, gram, stride int
	multiplier           uint64 // shifted, so that bytes beyond a gram drop out
	openers              []byte // the bytes that begin an escape, the line feed first
	pairs                bool   // a window may be spelled with a surrogate pair, whose second half would look like a wall

	grams   [1 << hashBits / 64]uint64 // a bit for each hash
	offsets [1 << hashBits / 32]places // where in their windows those grams lie
	used    byteSet                    // in the windows
	first   byteSet                    // of the windows
	after   [256]byteSet               // the bytes that follow each byte in some window
	seams   [1 << 16]byte              // one for each pair that is a seam
}

// places is a set of distances from the start of a match.
type places uint32

type byteSet [4]uint64

func (s *byteSet) add(b byte)      { s[b/64] |= 1 << (b % 64) }
func (s *byteSet) has(b byte) bool { return s[b/64]&(1<<(b%64)) != 0 }
func (s *byteSet) empty() bool     { return s[0]|s[1]|s[2]|s[3] == 0 }

func newFilter(spellings []spelling) *filter {
	f := &filter{window: maxWindow, openers: []byte("\n\r%\\&")}
	for _, s := range spellings {
		f.window = min(f.window, len(s.text))
	}
	f.gram = min(maxGram, (f.window+1)/2)
	f.stride, f.multiplier = f.window-f.gram+1, uint64(0x9E3779B97F4A7C15)<<(64-8*f.gram)
	used := &f.used
	for _, s := range spellings {
		window, next := s.text[:f.window], &f.first
		for _, b := range window {
			used.add(b)
			next.add(b)
			next = &f.after[b]
		}
		f.pairs = f.pairs || strings.ContainsFunc(string(s.text[:min(len(s.text), f.window+3)]), func(r rune) bool { return r > 0xFFFF })
		for offset := range f.stride {
			if f.add(load(window, offset), offset); offset < f.gram {
				f.add(load(window, offset)%(1<<(8*shortGram)), offset)
			}
		}
	}
	if used.has(' ') {
		f.openers = append(f.openers, '+')
	}
	inEscape := func(b byte) bool { return special[b] || digits[b] != 0 || b == '#' || b == ';' }
	for i := range 256 {
		a := byte(i)
		// Blanks end a line break. Punctuation after a backslash stands for itself, so it needs no rule.
		endsEscape := special[a] || strings.IndexByte("0123456789abcdefABCDEFtnvr; \t", a) >= 0
		for j := range 256 {
			b := byte(j)
			joined := f.after[a].has(b) || used.has(a) && special[b] || inEscape(a) && inEscape(b) ||
				endsEscape && (used.has(b) || special[b] || b == ' ' || b == '\t')
			if !joined {
				f.seams[j<<8|i] = 1
			}
		}
	}
	return f
}

// load returns up to eight bytes of text, the first of them lowest.
func load(text []byte, at int) uint64 {
	if at+8 <= len(text) {
		return binary.LittleEndian.Uint64(text[at : at+8])
	}
	var padded [8]byte
	copy(padded[:], text[at:])
	return binary.LittleEndian.Uint64(padded[:])
}

func (f *filter) hash(loaded uint64) uint64 { return loaded * f.multiplier >> (64 - hashBits) }

func (f *filter) add(loaded uint64, offset int) {
	hash := f.hash(loaded)
	f.grams[hash/64] |= 1 << (hash % 64)
	f.offsets[hash/32] |= 1 << offset
}

func (f *filter) knows(loaded uint64) bool {
	hash := f.hash(loaded)
	return f.grams[hash/64]&(1<<(hash%64)) != 0
}

// find returns where in a window the gram in the low bytes of loaded may lie.
func (f *filter) find(loaded uint64) places {
	if !f.knows(loaded) {
		return 0
	}
	return f.offsets[f.hash(loaded)/32]
}

// skipGrams returns the first of at, at+stride, … that has a known gram or is near the end. It is the hot loop.
func (f *filter) skipGrams(text []byte, at int) int {
	const reach = 4 * maxWindow // constant sizes spare the checks of bounds
	rest := text[min(at, len(text)):]
	for stride := f.stride & (maxWindow - 1); len(rest) > reach && stride > 0; rest = rest[4*stride:] {
		near := (*[reach]byte)(rest)
		if f.knows(binary.LittleEndian.Uint64(near[:])) || f.knows(binary.LittleEndian.Uint64(near[stride:])) ||
			f.knows(binary.LittleEndian.Uint64(near[2*stride:])) || f.knows(binary.LittleEndian.Uint64(near[3*stride:])) {
			break
		}
	}
	for at = max(at, len(text)-len(rest)); at+8 <= len(text) && !f.knows(load(text, at)); {
		at += f.stride
	}
	return at
}

// seamless returns the next range of text in which the windows of matches may lie, if they end after done.
func (f *filter) seamless(text []byte, done int) (from, to int) {
	slack := f.window - 8 // each window holds one of the words that are sampled
	at := max(slack, done-7)
	for ; at+8 <= len(text); at += slack + 1 {
		if f.hasSeam(load(text, at)) {
			continue
		}
		start, end := at, at+7
		for start > at-slack && !f.isSeam(text[start-1:]) {
			start--
		}
		for end < len(text)-1 && end-start < f.window && !f.isSeam(text[end:]) {
			end++
		}
		if end == len(text)-1 || end-start+1 >= f.window {
			break
		}
	}
	from = max(done, at-slack)
	for at+8 <= len(text) && !f.hasSeam(load(text, at)) {
		at += slack + 1
	}
	return min(from, len(text)), min(at+7, len(text))
}

func (f *filter) isSeam(pair []byte) bool { return f.seams[binary.LittleEndian.Uint16(pair)] != 0 }

func (f *filter) hasSeam(x uint64) bool {
	s := &f.seams
	return s[uint16(x)]|s[uint16(x>>8)]|s[uint16(x>>16)]|s[uint16(x>>24)]|s[uint16(x>>32)]|s[uint16(x>>40)]|s[x>>48] != 0
}

// skipWalls returns the first place in this range where the walls may leave room for a window.
func (f *filter) skipWalls(text []byte, from, to int) int {
	start := max(0, from-f.window+1) // of the earliest window that is not ruled out
	for at := start + f.window - 1; start <= at && at < to; at-- {
		if char(text[at]).opens() && f.isWall(text[at:]) {
			start, at = at+1, at+1+f.window
		}
	}
	return max(from, start)
}

// isWall reports whether text begins with an escape that no window can hold: not as a character, not as
// indentation, and not in the body of another escape, which may peel it by as many layers again.
func (f *filter) isWall(text []byte) bool {
	d, c := decoder{text: text, at: 1}, char(text[0])
	for layer := 0; c.opens() && !f.used.has(byte(c)); layer++ {
		if layer == 2*maxLayers {
			return true
		}
		c = d.peel(c)
	}
	encoded, _ := c.encode()
	inBody := c <= ' ' || c == '+' || c == '#' || c >= '0' && c <= 'z' // the decoder reads on after these
	return c == invalid && !d.starved || !inBody && !f.used.has(byte(encoded))
}

// findEscaped returns where in a window, short of a whole gram, the gram that is read from the escape
// at this place may lie. In doubt, which is if the text ends or has two likely readings, that is anywhere.
func (f *filter) findEscaped(text []byte, at int) places {
	early, next := places(1)<<uint8(f.gram%32)-1, &f.first
	if at > 0 {
		next = &f.after[text[at-1]]
	}
	if at+maxIndent+8 < len(text) && text[at] == '\n' && !next.has('\n') && !f.first.has('\n') { // the commonest by far
		if next.empty() {
			return 0
		}
		line := text[skipIndent(text, at+1):][:shortGram]
		if line[0] > ' ' && !special[line[0]] && !special[line[1]] && !special[line[2]] && !special[line[3]] {
			return f.find(uint64(binary.LittleEndian.Uint32(line))) & early
		}
	}
	var gram uint64
	for n := 0; n < min(shortGram, f.gram); {
		encoded, size := uint64(0), 0
		if at < len(text) {
			b, length := text[at], 1
			if special[b] {
				b, length = plainEscape(text, at)
			}
			if length == 1 || length > 0 && !f.used.has(text[at]) {
				if !next.has(b) && (n > 0 || !f.first.has(b)) {
					return 0
				}
				gram, next, n, at = gram|uint64(b)<<(8*uint(n)%64), &f.after[b], n+1, at+length
				continue
			}
		}
		d := decoder{text: text, at: at, wrapped: !next.empty()}
		for c := d.next(); c != invalid; c = d.reread(c) {
			if e, s := c.encode(); next.has(byte(e)) || n == 0 && f.first.has(byte(e)) {
				if size > 0 {
					return early
				}
				encoded, size, at = e, s, d.at
			}
		}
		if d.starved {
			return early
		}
		if size == 0 {
			return 0
		}
		gram, next, n = gram|encoded<<(8*uint(n)%64), &f.after[byte(encoded>>(8*uint(size-1)%64))], n+size
	}
	return f.find(gram%(1<<(8*shortGram))) & early
}
