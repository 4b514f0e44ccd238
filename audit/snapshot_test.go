package audit_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/uuid"

	"gw/audit"
	"gw/audit/query"
	"gw/audit/verify"
	gwv1 "gw/proto/gw/v1"
)

// snapshotDuring runs work after a snapshot has begun and before it reads any page.
func snapshotDuring(t *testing.T, l *audit.Log, work func()) (string, error) {
	file := must(os.Create(filepath.Join(t.TempDir(), "copy.db")))
	defer file.Close()
	return file.Name(), query.Of(l).Snapshot(&delayedWriter{file, work})
}

type delayedWriter struct {
	file *os.File
	work func()
}

func (w *delayedWriter) Write(p []byte) (int, error) {
	if work := w.work; work != nil {
		w.work = nil
		work()
	}
	return w.file.Write(p)
}

// churn writes about two segments in many commits, and changes every kind of index entry.
func churn(t *testing.T, l *audit.Log) {
	for range 200 {
		id := uuid.NewString()
		records := []*gwv1.Record{created(id)}
		for range 20 {
			start := started(id, uuid.NewString()[:8])
			records = append(records, start, ended(start))
		}
		write(t, l, append(records, expired(id))...)
	}
}

func TestASnapshotStallsAndBloatsNothing(t *testing.T) {
	t.Parallel()
	for _, rotate := range []bool{false, true} {
		dir := t.TempDir()
		l := open(t, dir)
		churn(t, l)
		head, before := headOf(l), l.Size()
		copied, err := snapshotDuring(t, l, func() {
			if churn(t, l); l.Size()-before > before {
				t.Errorf("the same work grew the file from %d to %d bytes", before, l.Size())
			}
			if rotate {
				must(l.Rotate())
				write(t, l, created("next"))
			}
		})
		check(t, err)
		options := verify.Options{Keys: keysOf(dir), Checkpoints: []audit.Checkpoint{head}}
		equal(t, "records", wantOK(t, must(verify.Check(t.Context(), query.Paths(dir, copied), options))).Records, head.Records)
		write(t, l, created("last"))
		equal(t, "actions", len(list(t, query.Of(l), nil)), 8000)
		check(t, l.Close())
		wantOK(t, verifyDir(t, dir))
	}
}

func TestAStalledSnapshotIsGivenUp(t *testing.T) {
	defer func(limit int) { *audit.MaxHeldSegments = limit }(*audit.MaxHeldSegments)
	*audit.MaxHeldSegments = 0
	l := open(t, t.TempDir())
	_, err := snapshotDuring(t, l, func() { churn(t, l) })
	wantError(t, err, "given up")
	check(t, l.Close())
}
