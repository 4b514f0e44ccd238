package pace

import (
	"testing"
	"testing/synctest"
	"time"
)

// The clock is synctest's, so no time passes unseen.
func TestTheWriterWaitsOnlyForCallersThatComeBack(t *testing.T) {
	const slow, fast, step = 32 * time.Millisecond, 500 * time.Microsecond, time.Millisecond
	busy := Commit{Took: slow, Released: 32, Queued: 32}
	for _, c := range []struct {
		name             string
		last             Commit
		since            time.Duration
		waiting, perStep int
		want             time.Duration
	}{
		{"a lone caller", Commit{Took: slow, Released: 1}, 0, 1, 0, 0},
		{"a lone caller on a fast disk", Commit{Took: fast, Released: 1}, 0, 1, 0, 0},
		{"all come back", busy, 0, 32, 8, 4 * step},
		{"all come back to a fast disk", Commit{Took: fast, Released: 2, Queued: 2}, 0, 2, 1, 2 * minStep},
		{"plenty come back to a fast disk", Commit{Took: fast, Released: 32, Queued: 32}, 0, plenty - 8, 8, minStep},
		{"none comes back", busy, 0, 32, 0, 3 * step},
		{"others arrive at their usual pace", busy, 0, 32, 1, 3 * step},
		{"they come back too slowly", busy, 0, 32, 2, slow / 4},
		{"the last commit is long past", busy, slow, 1, 0, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.last.Ended = time.Now().Add(-c.since)
			var waited time.Duration
			await(c.last, func() int { return c.waiting }, func(d time.Duration) { waited, c.waiting = waited+d, c.waiting+c.perStep })
			if waited != c.want {
				t.Errorf("%s: the writer waited %s, want %s", c.name, waited, c.want)
			}
		})
	}
}
