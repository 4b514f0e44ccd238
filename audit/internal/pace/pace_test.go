package pace

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// The clock is synctest's, so the times are exact.
func TestTheWriterWaitsOnlyForCallersThatComeBackToASlowDisk(t *testing.T) {
	const slow, step = 32 * time.Millisecond, time.Millisecond
	for _, c := range []struct {
		name             string
		last             Commit
		waiting, perStep int
		want             time.Duration
	}{
		{"a lone caller", Commit{Took: slow, Released: 1}, 1, 0, 0},
		{"a fast disk", Commit{Took: slowCommit - 1, Released: 32, Queued: 32}, 32, 8, 0},
		{"all come back", Commit{Took: slow, Released: 32, Queued: 32}, 32, 8, 4 * step},
		{"none comes back", Commit{Took: slow, Released: 32, Queued: 32}, 32, 0, 2 * step},
		{"others arrive at their usual pace", Commit{Took: slow, Released: 32, Queued: 32}, 32, 1, 2 * step},
		{"they come back too slowly", Commit{Took: slow, Released: 32, Queued: 32}, 32, 2, slow / 4},
	} {
		synctest.Test(t, func(t *testing.T) {
			var queued atomic.Int64
			arrive := func(n int) { queued.Add(int64(n)) }
			arrive(c.waiting)
			for at := step / 2; at < slow; at += step {
				defer time.AfterFunc(at, func() { arrive(c.perStep) }).Stop()
			}
			c.last.Ended = time.Now()
			Gather(c.last, func() int { return int(queued.Load()) })
			if waited := time.Since(c.last.Ended); waited != c.want {
				t.Errorf("%s: the writer waited %s, want %s", c.name, waited, c.want)
			}
		})
	}
}
