package boltread

import (
	"bytes"
	"testing"
)

const smallPage = 512

// image is a file of small pages that a test lays out by hand.
type image []byte

func newImage(pages int) image { return make(image, pages*smallPage) }

func (m image) tree() *Tree {
	return &Tree{file: bytes.NewReader(m), pageSize: smallPage, pages: uint64(len(m) / smallPage)}
}

func (m image) header(id uint64, kind uint16, count, size int) []byte {
	data := m[id*smallPage:]
	native.PutUint64(data, id)
	native.PutUint16(data[8:], kind)
	native.PutUint16(data[10:], uint16(count))
	native.PutUint32(data[12:], uint32((size-1)/smallPage))
	return data
}

// leaf has a key for each letter, and values of one size.
func (m image) leaf(id uint64, keys string, valueSize int) []byte {
	at := headerSize * (len(keys) + 1)
	data := m.header(id, leafPage, len(keys), at+len(keys)*(1+valueSize))
	for i := range len(keys) {
		element := headerSize * (i + 1)
		native.PutUint32(data[element+4:], uint32(at-element))
		native.PutUint32(data[element+8:], 1)
		native.PutUint32(data[element+12:], uint32(valueSize))
		data[at], at = keys[i], at+1+valueSize
	}
	return data
}

// branch has a key for each letter, and the pages after it for children.
func (m image) branch(id uint64, keys string) {
	data := m.header(id, branchPage, len(keys), smallPage)
	for i := range len(keys) {
		element, at := headerSize*(i+1), headerSize*(len(keys)+1)+i
		native.PutUint32(data[element:], uint32(at-element))
		native.PutUint32(data[element+4:], 1)
		native.PutUint64(data[element+8:], id+1+uint64(i))
		data[at] = keys[i]
	}
}

// Each of these would let a search and a scan see different entries, or make the walk outgrow the file.
func TestTheReaderRefusesMisshapenTrees(t *testing.T) {
	scan := func(change func(image)) (keys string, err error) {
		m := newImage(40)
		m.branch(2, "ac")
		m.leaf(3, "ab", 4)
		m.leaf(4, "cd", 4)
		change(m)
		w := walk{Tree: m.tree(), visit: func(key, _ []byte) error { keys += string(key); return nil }}
		w.pages-- // The file goes on after the pages that are in use.
		err = w.enter(2, nil, nil, 0)
		return keys, err
	}
	if keys, err := scan(func(image) {}); keys != "abcd" || err != nil {
		t.Fatalf("a sound tree: got %q, %v", keys, err)
	}
	for name, change := range map[string]func(image){
		"a page that calls itself another": func(m image) { m.leaf(4, "cd", 4)[0] = 5 },
		"a page that ends past the last":   func(m image) { m.leaf(4, "c", 35*smallPage) },
		"a value that covers the next key": func(m image) { m.leaf(4, "cd", 4)[headerSize+12]++ },
		"keys out of order":                func(m image) { m.leaf(4, "ced", 4) },
		"a key twice":                      func(m image) { m.leaf(4, "cc", 4) },
		"a key of the next page":           func(m image) { m.leaf(3, "ac", 4) },
		"a key before its page's range":    func(m image) { m.leaf(4, "bd", 4) },
		"pages that overlap":               func(m image) { m.leaf(3, "a", 30*smallPage); m.leaf(4, "c", 30*smallPage) },
		"too many levels": func(m image) {
			for level := range uint64(maxDepth) {
				m.branch(4+level, "c")
			}
			m.leaf(4+maxDepth, "c", 4)
		},
	} {
		if keys, err := scan(change); err == nil {
			t.Errorf("%s: got the keys %q", name, keys)
		}
	}
}

// A writer would hand such a page out while it is in use, or twice.
func TestTheReaderRefusesAMisshapenFreelist(t *testing.T) {
	read := func(first, last uint64) error {
		const count = 100
		m := newImage(200)
		ids := m.header(2, freelistPage, count, headerSize+8*count)[headerSize:]
		for i := range uint64(count) {
			native.PutUint64(ids[8*i:], first+i)
		}
		native.PutUint64(ids[8*(count-1):], last)
		pages := m.tree()
		pages.freelist = 2
		return pages.readFreelist()
	}
	if err := read(4, 199); err != nil {
		t.Fatal(err)
	}
	for name, err := range map[string]error{"its own second page": read(3, 199), "a page twice": read(4, 102), "a page past the last": read(4, 200)} {
		if err == nil {
			t.Errorf("it may list %s", name)
		}
	}
}
