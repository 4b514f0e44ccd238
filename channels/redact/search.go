package redact

import (
	"bytes"
	"math/bits"
	"slices"
)

// A search may take this many steps. Ordinary secrets need a few for each byte of any text; only one
// that repeats itself, such as a row of backslashes, can be read in enough ways to need more.
const stepsPerByte, spareSteps = 128, 1 << 20

// maxForks bounds the memory that such a secret can take.
const maxForks = 1 << 14

// With more than this many bytes to an escape, reading every escape is quicker than looking for seams.
// With fewer than dense, it pays to look for walls too.
const sparse, dense = 96, 12

// tail is the end of a text that could begin a secret.
type tail struct {
	start  int64
	spells []byte
	half   bool
}

// search collects what matchers find in a text.
type search struct {
	text   []byte
	offset int64 // of text in its stream
	final  bool  // nothing follows, so tails are of no interest
	found  []span
	tails  []tail
	steps  int            // left to take; below zero, the search has given up
	forks  map[thread]int // the earliest start from which each was followed
}

// run tries the matcher wherever its filter cannot rule a match out.
func (s *search) run(m *matcher) {
	if m == nil || s.steps < 0 || s.final && len(s.text) < m.window { // no escape is shorter than what it stands for
		return
	}
	text := s.text
	s.steps, s.forks = spareSteps+stepsPerByte*len(text), nil
	for at := m.skipGrams(text, m.stride-1); at+m.gram <= len(text); at = m.skipGrams(text, at+m.stride) {
		s.try(m, at, m.find(load(text, at)))
	}
	openers, escapes := m.openers, 0
	for i := 1; i < len(openers); i++ { // line feeds are quick to read, and do not count
		escapes += bytes.Count(text, openers[i:i+1])
	}
	if escapes == 0 {
		openers = openers[:1]
	}
	for from, to, end, walled := 0, 0, len(text), 0; from < len(text); from = to {
		if (from == 0 || from == end) && escapes > len(text)/sparse && m.window >= 2*maxGram {
			from, end = m.seamless(text, from)
		}
		to = end
		if escapes > len(text)/dense && end-from > 2*m.window && !m.pairs {
			if next := m.skipWalls(text, from, end); next > from {
				from, walled = next, next
			}
			to = min(end, from+4*m.window+from-walled) // the longer without walls, the later it looks again
		}
		for _, opener := range openers {
			for at := from; ; at++ {
				skipped := bytes.IndexByte(text[at:to], opener)
				if skipped < 0 {
					break
				}
				at += skipped
				s.tryEscape(m, at)
			}
		}
	}
	if !s.final {
		s.tryEscape(m, len(text))
	}
}

// tryEscape tries the matches that have their first escape at this place.
func (s *search) tryEscape(m *matcher, at int) {
	if before := at - m.gram; before >= 0 && m.knows(load(s.text, before)) {
		s.try(m, before, m.find(load(s.text, before)))
	}
	if offsets := m.findEscaped(s.text, at); offsets != 0 {
		plain := 0
		for plain < min(at, m.gram) && !slices.Contains(m.openers, s.text[at-plain-1]) {
			plain++
		}
		s.try(m, at, offsets&(2<<plain-1))
	}
}

// try follows the matcher from each of the offsets before at, the earliest first.
func (s *search) try(m *matcher, at int, offsets places) {
	for offsets != 0 {
		offset := bits.Len32(uint32(offsets)) - 1
		if start := at - offset; start >= 0 && start < len(s.text) {
			s.follow(thread{node: &m.root, at: start}, start)
		}
		offsets &^= 1 << offset
	}
}

// follow takes a thread, which began at start, through every reading of the text that spells more of a secret.
func (s *search) follow(t thread, start int) {
	for alive := true; alive && s.steps >= 0; {
		if t.whole() {
			s.found = append(s.found, span{s.offset + int64(start), s.offset + int64(t.at)})
		}
		switch from := t.depth; {
		case t.spent():
			return
		case t.at == len(s.text) || special[s.text[t.at]]:
			alive = s.cross(&t, start)
		default:
			alive = t.advance(s.text)
			s.steps -= t.depth - from
		}
	}
}

// cross moves t over an escape, and reports whether any reading fits. If more do, it follows the others.
func (s *search) cross(t *thread, start int) (alive bool) {
	if b, size := plainEscape(s.text, t.at); size > 0 && t.node.plain && t.depth < len(t.node.path) {
		t.at, s.steps = t.at+size, s.steps-1
		return t.step(b)
	}
	d, from, forked := decoder{text: s.text, at: t.at, wrapped: t.depth > 0}, *t, false
	for c := d.next(); c != invalid; c = d.reread(c) {
		s.steps--
		next := thread{from.node, from.depth, d.at}
		if !next.take(c) {
			continue
		}
		if alive {
			if !forked && s.followed(from, start) {
				return false
			}
			forked = true
			s.follow(*t, start)
		}
		*t, alive = next, true
	}
	if d.starved && !s.final {
		s.tails = append(s.tails, tail{s.offset + int64(start), from.node.path[:from.depth], from.depth >= from.node.hold})
	}
	return alive
}

// followed notes a fork, and reports whether it was met before. So ambiguous escapes do not multiply the work.
func (s *search) followed(fork thread, start int) bool {
	if earliest, ok := s.forks[fork]; ok && earliest <= start {
		return true
	}
	if s.forks == nil || len(s.forks) == maxForks {
		s.forks = map[thread]int{}
	}
	s.forks[fork] = start
	return false
}
