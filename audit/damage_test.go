package audit_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"gw/audit"
	"gw/audit/internal/boltread"
	"gw/audit/internal/logfile"
	"gw/audit/internal/store"
	"gw/audit/query"
	"gw/audit/verify"
	gwv1 "gw/proto/gw/v1"
)

// The layout of a bbolt file.
const (
	branchPage = 0x01
	headerSize = 16
	metaSize   = 80
)

var native = binary.NativeEndian

// layout is what the newer meta page of a file says.
type layout struct {
	pageSize, root, freelist, pages uint64
	free                            []uint64
}

func layoutOf(file []byte) layout {
	pageSize := uint64(native.Uint32(file[24:]))
	meta := file
	if native.Uint64(file[pageSize+64:]) > native.Uint64(file[64:]) {
		meta = file[pageSize:]
	}
	l := layout{pageSize: pageSize, root: native.Uint64(meta[32:]), freelist: native.Uint64(meta[48:]), pages: native.Uint64(meta[56:])}
	list := file[l.freelist*pageSize:]
	for i := range int(native.Uint16(list[10:])) {
		l.free = append(l.free, native.Uint64(list[headerSize+8*i:]))
	}
	return l
}

// sample returns a stopped log whose file has branch pages, an index and no reserve.
func sample(t testing.TB) (dir string, whole []byte) {
	dir = t.TempDir()
	l := open(t, dir)
	write(t, l, append(story(), created("a"), started("a", "carried"))...)
	check(t, os.Remove(must(l.Rotate())))
	var records []*gwv1.Record
	for i := range 40 {
		start := started("a", fmt.Sprint(i))
		records = append(records, start, ended(start))
	}
	write(t, l, records...)
	var snapshot bytes.Buffer
	check(t, errors.Join(query.Of(l).Snapshot(&snapshot), l.Close(), os.WriteFile(current(dir), snapshot.Bytes(), 0o600)))
	return dir, snapshot.Bytes()
}

// readAll puts a file through every reader, and returns what they saw if it verifies.
func readAll(t testing.TB, path string, keys []verify.Key) (seen string, verified bool) {
	var out strings.Builder
	if files, err := query.OpenFiles([]string{path}); err == nil {
		defer files.Close()
		action := func(a *gwv1.LoggedAction) error { _, err := out.Write(logfile.Encode(query.Info(a))); return err }
		fmt.Fprint(&out, files.Actions(t.Context(), nil, action), files.Actions(t.Context(), &gwv1.ListActionsRequest{RunId: "a"}, action),
			files.Runs(false, func(r *gwv1.RunState) error { _, err := out.Write(logfile.Encode(r.Run().Counts)); return err }),
			files.Records(t.Context(), func(r *gwv1.Record) error { _, err := fmt.Fprint(&out, len(query.Describe(r))); return err }),
			files.Export(t.Context(), io.Discard))
	}
	return out.String(), must(verify.Check(t.Context(), []string{path}, verify.Options{Keys: keys})).OK
}

func TestDamagedFilesGetASentence(t *testing.T) {
	t.Parallel()
	dir, whole := sample(t)
	pageSize := os.Getpagesize()
	flip := func(at int) []byte {
		data := bytes.Clone(whole)
		data[at] ^= 4
		return data
	}
	foreign := filepath.Join(t.TempDir(), "other.db")
	edit(t, foreign, func(tx *bolt.Tx) error { _, err := tx.CreateBucket([]byte("other")); return err })
	cycle := bytes.Clone(whole)
	for at := 2 * pageSize; at < len(cycle); at += pageSize {
		if native.Uint16(cycle[at+8:]) == branchPage {
			copy(cycle[at+headerSize+8:], cycle[at:at+8])
		}
	}
	pages, rootIsFree := layoutOf(whole), bytes.Clone(whole)
	native.PutUint16(rootIsFree[pages.freelist*pages.pageSize+10:], 1)
	native.PutUint64(rootIsFree[pages.freelist*pages.pageSize+headerSize:], pages.root)
	otherPageSize, sum := flip(pageSize+25), fnv.New64a()
	sum.Write(otherPageSize[pageSize+16 : pageSize+72])
	native.PutUint64(otherPageSize[pageSize+72:], sum.Sum64())
	for _, c := range []struct {
		problem string
		data    []byte
	}{
		{"it is empty", nil},
		{"does not begin as an audit log", []byte("not a database\n")},
		{"does not begin as an audit log", make([]byte, len(whole))},
		{"it is not an audit log", must(os.ReadFile(foreign))},
		{"cut short", whole[:len(whole)-1]},
		{"cut short", whole[:2*pageSize]},
		{"meta page 0 is damaged", flip(64)},
		{"meta page 1 is damaged", flip(pageSize + 64)},
		{"meta page 1 is damaged", otherPageSize},
		{"is damaged", slices.Concat(whole[:2*pageSize], make([]byte, len(whole)))},
		{"is damaged", cycle},
		{"is damaged", rootIsFree},
		{"was changed", bytes.ReplaceAll(whole, []byte("widgets"), []byte("gadgets"))},
	} {
		check(t, os.WriteFile(current(dir), c.data, 0o600))
		wantProblem(t, verifyDir(t, dir), c.problem)
		readAll(t, current(dir), keysOf(dir))
		_, err := audit.Open(audit.Options{Dir: dir, Verify: verify.AtStart})
		wantError(t, err, c.problem)
		wantError(t, err, "keep the evidence")
		if !bytes.Equal(must(os.ReadFile(current(dir))), c.data) {
			t.Errorf("%s: the file was written to", c.problem)
		}
	}
	check(t, errors.Join(os.Remove(current(dir)), unix.Mkfifo(current(dir), 0o600)))
	wantProblem(t, verifyDir(t, dir), "not a regular file")
}

// Damage to a free page or to padding changes nothing. Any other must fail verification.
func TestDamageIsFoundOrHarmless(t *testing.T) {
	t.Parallel()
	dir, whole := sample(t)
	want, _ := readAll(t, current(dir), keysOf(dir))
	rng, rejected := rand.New(rand.NewPCG(3, 4)), 0
	file := must(os.OpenFile(current(dir), os.O_WRONLY, 0))
	defer file.Close()
	for range 500 {
		at := rng.IntN(len(whole)/4096)*4096 + rng.IntN([]int{64, 400, 4096}[rng.IntN(3)])
		must(file.WriteAt([]byte{whole[at] ^ 1<<rng.IntN(8)}, int64(at)))
		if got, verified := readAll(t, current(dir), keysOf(dir)); !verified {
			rejected++
		} else if got != want {
			t.Fatalf("a change at byte %d verifies, and alters what queries return", at)
		}
		must(file.WriteAt(whole[at:at+1], int64(at)))
	}
	if rejected == 0 {
		t.Error("no damage was found")
	}
}

// The daemon reads and writes through bbolt, so what verifies must be sound to bbolt too.
func TestWhatVerifiesReadsTheSameInBolt(t *testing.T) {
	t.Parallel()
	dir, whole := sample(t)
	keys, pages := keysOf(dir), layoutOf(whole)
	file := must(os.OpenFile(current(dir), os.O_WRONLY, 0))
	defer file.Close()
	var places []int
	for id := uint64(2); id < pages.pages; id++ {
		at := int(id * pages.pageSize)
		places = append(places, at+12, at+headerSize) // The page's length, and its first element's flags.
		if native.Uint16(whole[at+8:]) == branchPage {
			for i := range int(native.Uint16(whole[at+10:])) {
				element := at + headerSize*(i+1)
				places = append(places, element+int(native.Uint32(whole[element:])+native.Uint32(whole[element+4:]))-1) // The key's last byte.
			}
		}
	}
	for _, at := range places {
		must(file.WriteAt([]byte{whole[at] ^ 1}, int64(at)))
		_, free := slices.BinarySearch(pages.free, uint64(at)/pages.pageSize)
		if report := must(verify.Check(t.Context(), []string{current(dir)}, verify.Options{Keys: keys})); report.OK && !free && uint64(at) != pages.freelist*pages.pageSize+headerSize {
			t.Errorf("a change at byte %d of page %d verifies", uint64(at)%pages.pageSize, uint64(at)/pages.pageSize)
		}
		must(file.WriteAt(whole[at:at+1], int64(at)))
	}
}

// bbolt would take the older meta page, and so a validly signed log that lacks its last commit.
func TestAFlippedBitInAMetaPage(t *testing.T) {
	t.Parallel()
	dir, whole := sample(t)
	for _, page := range []int{0, os.Getpagesize()} {
		for at := range metaSize {
			if at >= 10 && at < headerSize {
				continue // Unused.
			}
			data := bytes.Clone(whole)
			data[page+at] ^= 1 << (at % 8)
			check(t, os.WriteFile(current(dir), data, 0o600))
			wantProblem(t, verifyDir(t, dir), "")
			_, err := audit.Open(audit.Options{Dir: dir, Verify: verify.AtStart})
			wantError(t, err, "Nothing was changed")
		}
	}
}

// The reader is stricter than bbolt's own check, and must still take all that bbolt writes as trees and the freelist grow and shrink.
func TestTheReaderTakesWhatBoltWrites(t *testing.T) {
	t.Parallel()
	path, rng := filepath.Join(t.TempDir(), "churn.db"), rand.New(rand.NewPCG(5, 6))
	db := must(bolt.Open(path, 0o600, &bolt.Options{NoSync: true, NoGrowSync: true}))
	defer db.Close()
	file, held := must(os.Open(path)), map[string]bool{}
	defer file.Close()
	for round := range 60 {
		check(t, db.Update(func(tx *bolt.Tx) (err error) {
			b, from := must(tx.CreateBucketIfNotExists([]byte(logfile.ActiveBucket))), rng.IntN(3000)
			for i := range rng.IntN(2000) {
				key := fmt.Sprintf("%0200d", from+i)
				if held[key] = true; round%2 == 0 {
					err = errors.Join(err, b.Put([]byte(key), make([]byte, 1<<rng.IntN(14))))
				} else {
					delete(held, key)
					err = errors.Join(err, b.Delete([]byte(key)))
				}
			}
			return err
		}))
		pages, count := must(boltread.ReadTree(file, must(file.Stat()).Size())), 0
		check(t, pages.Each(logfile.ActiveBucket, nil, func(_, _ []byte) error { count++; return nil }))
		equal(t, "entries", count, len(held))
	}
}

func FuzzReader(f *testing.F) {
	dir, whole := sample(f)
	keys := keysOf(dir)
	want, _ := readAll(f, current(dir), keys)
	for page := range uint16(len(whole) / 4096) {
		f.Add(page, uint16(8), []byte{1, 0, 0xff, 0xff})
	}
	f.Fuzz(func(t *testing.T, page, offset uint16, patch []byte) {
		data := bytes.Clone(whole)
		copy(data[(int(page)*4096+int(offset)%4096)%len(data):], patch)
		check(t, os.WriteFile(current(dir), data, 0o600))
		if got, verified := readAll(t, current(dir), keys); verified && got != want {
			t.Fatal("the change verifies, and alters what queries return")
		}
	})
}

func TestOpenRefusesAnIncompleteHome(t *testing.T) {
	whole, other := stoppedLog(t, story()...), stoppedLog(t)
	remove := func(name string) func(string) error {
		return func(dir string) error { return os.Remove(filepath.Join(dir, name)) }
	}
	swap := func(name string) func(string) error {
		return func(dir string) error {
			return os.WriteFile(filepath.Join(dir, name), must(os.ReadFile(filepath.Join(other, name))), 0o600)
		}
	}
	for problem, change := range map[string]func(string) error{
		"audit.db is missing":        remove(audit.CurrentFile),
		"private key cannot be read": remove(audit.PrivateKeyFile),
		"was not signed with":        swap(audit.PrivateKeyFile),
		"the key of another log":     swap(audit.PublicKeyFile),
		"older than the sealed file": func(dir string) error {
			l := open(t, dir)
			must(l.Rotate())
			return errors.Join(l.Close(), os.WriteFile(current(dir), must(os.ReadFile(current(whole))), 0o600))
		},
	} {
		dir := copyDir(t, whole)
		check(t, change(dir))
		_, err := audit.Open(audit.Options{Dir: dir, Verify: verify.AtStart})
		wantError(t, err, problem)
	}
	check(t, errors.Join(remove(audit.PublicKeyFile)(whole), open(t, whole).Close()))
	wantOK(t, verifyDir(t, whole))
}

func TestAnInterruptedFirstStartBeginsAgain(t *testing.T) {
	dir := stoppedLog(t)
	check(t, errors.Join(os.Rename(current(dir), filepath.Join(dir, audit.FirstFile)), open(t, dir).Close()))
	wantOK(t, verifyDir(t, dir))
}

// Start-up does not verify a large file whole, but it never builds on a tail that is not signed.
func TestReplayChecksTheTail(t *testing.T) {
	for seq := range uint64(8) {
		dir := stoppedLog(t, story()...)
		edit(t, current(dir), func(tx *bolt.Tx) error {
			record := new(gwv1.Record)
			check(t, proto.Unmarshal(in(tx, logfile.RecordsBucket).Get(store.SeqKey(seq+2)), record))
			record.Time--
			return in(tx, logfile.RecordsBucket).Put(store.SeqKey(seq+2), logfile.Encode(record))
		})
		files := must(query.OpenFiles([]string{current(dir)}))
		_, err := files.Run("run-1")
		wantError(t, errors.Join(err, files.Close()), fmt.Sprintf("record %d was changed", seq+2))
	}
}

func TestReplayNeedsAnIndexOfThisFile(t *testing.T) {
	for _, seq := range []uint64{0, 10} {
		dir := stoppedLog(t, story()...)
		edit(t, current(dir), func(tx *bolt.Tx) error {
			return in(tx, logfile.ResumeBucket).Put([]byte(logfile.OnlyKey), logfile.Encode(&gwv1.Resume{Seq: seq}))
		})
		files := must(query.OpenFiles([]string{current(dir)}))
		_, err := files.Run("run-1")
		wantError(t, errors.Join(err, files.Close()), "the index is damaged")
	}
}

func TestStartUpChecksWhatTheIndexCoversToo(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	write(t, l, story()...)
	check(t, errors.Join(l.IndexTail(), l.Close()))
	check(t, os.WriteFile(current(dir), bytes.ReplaceAll(must(os.ReadFile(current(dir))), []byte("widgets"), []byte("gadgets")), 0o600))
	_, err := audit.Open(audit.Options{Dir: dir, Verify: verify.AtStart})
	wantError(t, err, "was changed")
}
