// Package pace decides how long the log's writer waits before a commit. It changes only how many records share one.
package pace

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxYields = 8
	// The writer waits in steps of a 32nd of a commit, or of minStep on a fast disk. It gives up after maxSteps, or
	// after maxIdle in which hardly anyone came.
	maxSteps, maxIdle = 8, 3
	minStep           = 100 * time.Microsecond
	// plenty is a batch that makes a fast disk's commit cheap. The other callers can then keep the cores busy during it.
	plenty = 16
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
	if last.Released+last.Queued <= 1 {
		return
	}
	// Callers that are ready to run need only a turn.
	for before, yields := 0, 0; yields < maxYields && queued() > before; yields++ {
		before = queued()
		runtime.Gosched()
	}
	await(last, queued, nap)
}

// await waits for the callers that were just let go. Busy callers would otherwise fall into groups, each of which
// sits out the others' commits.
func await(last Commit, queued func() int, sleep func(time.Duration)) {
	step, expected := max(last.Took/32, minStep), last.Queued+last.Released
	if step == minStep {
		expected = min(expected, plenty)
	}
	if time.Since(last.Ended) > 2*maxSteps*step {
		return
	}
	for steps, idle := 0, 0; steps < maxSteps && idle < maxIdle && queued() < expected; steps++ {
		before := queued()
		sleep(step)
		if 16*(queued()-before) < last.Released {
			idle++
		}
	}
}

// nap holds its thread if d is short, since time.Sleep may round up to a millisecond.
func nap(d time.Duration) {
	if d > minStep {
		time.Sleep(d)
		return
	}
	// `gw serve` lets a sleep end a millisecond late. This thread goes back to the kernel's default, and stays there.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(50*time.Microsecond), 0, 0, 0)
	_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(d))), nil) // A signal only cuts it short.
}
