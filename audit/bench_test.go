package audit_test

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gw/audit"
	"gw/audit/verify"
	gwv1 "gw/proto/gw/v1"
)

func BenchmarkActionsOf64Callers(b *testing.B) {
	l := open(b, b.TempDir())
	write(b, l, created("a"))
	var done atomic.Int64
	var callers sync.WaitGroup
	for range 64 {
		callers.Go(func() {
			for done.Add(1) <= int64(b.N) {
				start := started("a", "")
				if l.Append(start).Wait() != nil || l.Append(ended(start)).Wait() != nil {
					b.Error(l.Err())
				}
			}
		})
	}
	callers.Wait()
	b.ReportMetric(float64(l.Size())/float64(b.N), "disk-B/op")
}

// fill records actions of 100 runs at a time, each of which makes 100.
func fill(t testing.TB, l *audit.Log, actions int) {
	for wave := range actions / 10_000 {
		each := func(record func(runID string) []*gwv1.Record) (records []*gwv1.Record) {
			for i := range 100 {
				records = append(records, record(fmt.Sprint("run-", wave*100+i))...)
			}
			return records
		}
		write(t, l, each(func(id string) []*gwv1.Record { return []*gwv1.Record{created(id)} })...)
		for range 10 {
			write(t, l, each(func(id string) (records []*gwv1.Record) {
				for range 10 {
					start := started(id, "")
					records = append(records, start, ended(start))
				}
				return records
			})...)
		}
		write(t, l, each(func(id string) []*gwv1.Record { return []*gwv1.Record{expired(id)} })...)
	}
}

func TestATypicalActionTakesUnder500Bytes(t *testing.T) {
	t.Parallel()
	l := open(t, t.TempDir())
	fill(t, l, 10_000)
	if size := l.Size() / 10_000; size >= 500 {
		t.Errorf("an action takes %d bytes", size)
	}
}

// It is not parallel, since other tests would share its heap.
func TestVerifyHeapDoesNotGrowWithActions(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	write(t, l, created("a"))
	for wave := range 25 {
		var records []*gwv1.Record
		for i := range audit.SegmentLength / 2 {
			start := started("a", fmt.Sprintf("%0100d", wave*audit.SegmentLength+i))
			records = append(records, start, ended(start))
		}
		write(t, l, records...)
	}
	check(t, l.Close())
	var heaps []int64
	wantOK(t, must(verify.Check(t.Context(), []string{current(dir)}, verify.Options{Keys: keysOf(dir), Progress: func(done, _ uint64) {
		if done%(4*audit.SegmentLength) == 0 {
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			heaps = append(heaps, int64(memory.HeapAlloc))
		}
	}})))
	// 40,000 actions lie between the first and the last reading. Read-ahead accounts for up to 3 MiB.
	if t.Log(heaps); heaps[len(heaps)-1]-heaps[0] > 4<<20 {
		t.Error("the heap grows")
	}
}

func BenchmarkVerify(b *testing.B) {
	dir := b.TempDir()
	l := open(b, dir)
	fill(b, l, 250_000)
	check(b, l.Close())
	var records uint64
	for b.Loop() {
		records += wantOK(b, verifyDir(b, dir)).Records
	}
	b.ReportMetric(float64(records)/b.Elapsed().Seconds(), "records/s")
}

// The pause is the longest that a commit waits during the first rotation, which has all the runs to put away.
func BenchmarkRotateWithAMillionEndedRuns(b *testing.B) {
	dir := b.TempDir()
	l := must(audit.Open(audit.Options{Dir: dir, RotateAt: 1 << 40}))
	for wave := range 500 {
		var records []*gwv1.Record
		for i := range 2000 {
			id := fmt.Sprint("run-", wave*2000+i)
			records = append(records, created(id), expired(id))
		}
		write(b, l, records...)
	}
	rotated := make(chan time.Duration)
	go func() {
		began := time.Now()
		must(l.Rotate())
		rotated <- time.Since(began)
	}()
	var pause, copying time.Duration
	for copying == 0 {
		began := time.Now()
		write(b, l, refused("", gwv1.Reason_REASON_UNAUTHENTICATED))
		pause = max(pause, time.Since(began))
		select {
		case copying = <-rotated:
		case <-time.After(time.Millisecond):
		}
	}
	for b.Loop() {
		check(b, os.Remove(must(l.Rotate())))
	}
	size := l.Size()
	check(b, l.Close())
	began := time.Now()
	open(b, dir)
	b.ReportMetric(float64(time.Since(began).Microseconds())/1000, "start-ms")
	b.ReportMetric(float64(pause.Microseconds())/1000, "pause-ms")
	b.ReportMetric(copying.Seconds(), "copy-s")
	b.ReportMetric(float64(size), "file-B")
}
