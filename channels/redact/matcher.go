package redact

import (
	"bytes"
	"cmp"
	"slices"
)

// matcher is a radix tree of spellings, with a filter that says where in a text to try it.
type matcher struct {
	root node
	*filter
}

type node struct {
	path     []byte // from the root
	plain    bool   // path has no special byte
	whole    bool   // path is a spelling
	hold     int    // the least of the spellings from here down
	edges    []byte // the byte after path, for each child
	children []*node
}

func newMatcher(spellings []spelling) *matcher {
	if len(spellings) == 0 {
		return nil
	}
	m := &matcher{node{hold: 1}, newFilter(spellings)}
	for _, s := range spellings {
		m.root.insert(s.text, s.hold)
	}
	return m
}

func newNode(path []byte, hold int) *node {
	return &node{path: path, hold: hold, plain: !slices.ContainsFunc(path, func(b byte) bool { return special[b] })}
}

func (n *node) insert(text []byte, hold int) {
	for len(n.path) < len(text) {
		i := bytes.IndexByte(n.edges, text[len(n.path)])
		if i < 0 {
			i = len(n.edges)
			n.edges, n.children = append(n.edges, text[len(n.path)]), append(n.children, newNode(text, hold))
		}
		child := n.children[i]
		if depth := commonPrefix(child.path, text); depth < len(child.path) {
			fork := newNode(text[:depth], child.hold)
			fork.edges, fork.children = []byte{child.path[depth]}, []*node{child}
			n.children[i] = fork
		}
		n = n.children[i]
		n.hold = min(n.hold, hold)
	}
	n.whole = true
}

func commonPrefix(a, b []byte) (n int) {
	limit := min(len(a), len(b))
	for n+8 <= limit && [8]byte(a[n:]) == [8]byte(b[n:]) {
		n += 8
	}
	for n < limit && a[n] == b[n] {
		n++
	}
	return n
}

// thread is one reading of a text up to at, which spells node.path[:depth].
type thread struct {
	node      *node
	depth, at int
}

func (t *thread) step(b byte) bool {
	if t.depth < len(t.node.path) {
		if t.node.path[t.depth] != b {
			return false
		}
	} else if i := bytes.IndexByte(t.node.edges, b); i >= 0 {
		t.node = t.node.children[i]
	} else {
		return false
	}
	t.depth++
	return true
}

// advance takes the next byte of text, which is not special, and as many more of that kind as it can at once.
func (t *thread) advance(text []byte) bool {
	if !t.step(text[t.at]) {
		return false
	}
	t.at++
	if t.node.plain {
		n := commonPrefix(t.node.path[t.depth:], text[t.at:])
		t.depth, t.at = t.depth+n, t.at+n
	}
	return true
}

func (t *thread) take(c char) bool {
	for encoded, size := c.encode(); size > 0; encoded, size = encoded>>8, size-1 {
		if !t.step(byte(encoded)) {
			return false
		}
	}
	return true
}

func (t *thread) whole() bool { return t.depth == len(t.node.path) && t.node.whole }
func (t *thread) spent() bool { return t.depth == len(t.node.path) && len(t.node.edges) == 0 }

// span is a range of a stream.
type span struct{ start, end int64 }

// merge sorts spans and joins those that overlap.
func merge(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	merged := spans[:0]
	for _, s := range spans {
		if last := len(merged) - 1; last >= 0 && s.start < merged[last].end {
			merged[last].end = max(merged[last].end, s.end)
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}
