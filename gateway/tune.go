package gateway

import (
	"context"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gw/runstate/alarm"
)

const (
	// timerSlack is how late the kernel may end a thread's sleep. While the log syncs, Go's monitor thread wakes every
	// 20 µs plus this, which at the default of 50 µs takes a fifth of a lone caller's CPU time on a virtual machine.
	// Deadlines have timers without slack.
	timerSlack = time.Millisecond
	// ballastSize is garbage that may gather before a collection. An action leaves some 10 KB, and on a
	// heap of a few MB the collector would otherwise run dozens of times a second.
	ballastSize = 48 << 20
	// heapCheck is how often Tune looks whether there is memory to give back.
	heapCheck = 2 * time.Second
	// longPause outlasts the gaps between an agent's bursts. Memory that is given back has to be faulted in
	// again, which costs the next 10,000 actions a twentieth of their time.
	longPause = 30 * time.Second
	// usualHeap is more than small actions leave, the ballast included. A larger heap is given back at any pause.
	usualHeap = ballastSize + 96<<20
	// largeDrop is how much callers must have released for that to be worth doing while others work.
	largeDrop = 64 << 20
)

// Tune trades a little memory and the precision of sleeps for speed. It gives memory back to the system when the daemon
// falls idle, and when callers have released most of what they held. It changes the whole process, so only `gw serve`
// calls it. It returns when ctx ends.
func (g *Gateway) Tune(ctx context.Context) {
	// A build with cgo refuses this, and is only slower for it.
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0)
	ledger := g.path.Ledger()
	// Near the limit, collect more often rather than be killed.
	debug.SetMemoryLimit(ledger.Limits().Memory / 10 * 9)
	// Never written, so it takes no memory; the collector only counts it.
	ballast := make([]byte, ballastSize)
	defer runtime.KeepAlive(ballast)
	for use := (heapUse{size: heapSize}); ; {
		select {
		case <-ctx.Done():
			return
		case <-alarm.Beat(heapCheck):
		}
		if _, records := g.log.Checkpoint(); use.hasSpare(records, ledger.Used().Memory) {
			// Twice: pools give up their buffers only on the second collection.
			runtime.GC()
			debug.FreeOSMemory()
		}
	}
}

// heapUse follows the daemon's work from one check to the next.
type heapUse struct {
	size                func() uint64
	records, releasedAt uint64
	peak                int64
	idle                time.Duration
}

// hasSpare reports whether to give memory back. held is what callers are charged, which is far more than small actions use.
func (u *heapUse) hasSpare(records uint64, held int64) bool {
	if u.idle += heapCheck; records != u.records {
		u.records, u.idle = records, 0
	}
	paused, dropped := u.idle > 0 && records != u.releasedAt, u.peak-held > max(largeDrop, u.peak/2)
	if dropped || held > u.peak {
		u.peak = held
	}
	spare := paused && u.idle >= longPause || (paused || dropped) && u.size() > usualHeap
	if spare && paused {
		u.releasedAt = records
	}
	return spare
}

func heapSize() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Sys - stats.HeapReleased
}
