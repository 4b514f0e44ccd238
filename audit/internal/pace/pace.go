// Package pace decides how long the log's writer waits before a commit. It changes only how many records share one.
package pace

import (
	"runtime"
	"time"
)

const (
	maxYields = 8
	// slowCommit is the time from which missing a commit costs a caller far more than holding one back does.
	slowCommit = 4 * time.Millisecond
)

// Commit is what the writer knows of its last commit.
type Commit struct {
	Ended time.Time
	Took  time.Duration
	// Released is how many callers it let go, and Queued how many were waiting for the next by then.
	Released, Queued int
}

// Gather lets more records join the next commit instead of paying for the one after. A lone caller
// never waits. queued counts the records that are waiting.
func Gather(last Commit, queued func() int) {
	// Callers that are ready to run need only a turn.
	for before, yields := 0, 0; yields < maxYields && queued() > before; yields++ {
		before = queued()
		runtime.Gosched()
	}
	if last.Took < slowCommit {
		return
	}
	// Busy callers would fall into two groups, each sitting out the other's commit. So those that were
	// just let go are awaited, for a quarter of a commit at most and only while they keep coming back.
	for idle := 0; idle < 2 && queued() < last.Queued+last.Released && time.Since(last.Ended) < last.Took/4; {
		before := queued()
		time.Sleep(last.Took / 32)
		if 16*(queued()-before) < last.Released {
			idle++
		}
	}
}
