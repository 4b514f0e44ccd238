package main

import (
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// sample is one round of one side. Times are in seconds.
type sample struct {
	rate, median, p99 float64
	// server and load are CPU time for each call: the process under test's, and the callers'.
	server, load float64
}

type samples []sample

func (s samples) each(figure func(sample) float64) (values series) {
	for _, one := range s {
		values = append(values, figure(one))
	}
	return values
}

func rate(s sample) float64    { return s.rate }
func latency(s sample) float64 { return s.median }
func p99(s sample) float64     { return s.p99 }

// side measures one round.
type side func() sample

// alternate gives each side a round to warm up, and then its rounds. The order is reversed each
// time, so that neither drift nor what one side leaves behind favors another.
func (b *bench) alternate(sides ...side) []samples {
	results := make([]samples, len(sides))
	for round := range b.rounds + 1 {
		for i := range sides {
			if round%2 == 1 {
				i = len(sides) - 1 - i
			}
			if measured := sides[i](); round > 0 {
				results[i] = append(results[i], measured)
			}
		}
	}
	return results
}

// call makes one request as the numbered caller, and checks the reply.
type call func(caller int) error

// load is a side on which each caller makes one call after another for the length of a round.
// server is the process that answers, or 0.
func (b *bench) load(server, callers int, do call) side {
	return func() sample { return b.drive(server, callers, b.roundLength(), do) }
}

// lone is a side with one caller, whose median time needs only a quarter of a round.
func (b *bench) lone(server int, do call) side {
	return func() sample { return b.drive(server, 1, b.roundLength()/4, do) }
}

// once is a side whose round is a single call.
func (b *bench) once(server int, do call) side {
	return func() sample { return b.drive(server, 1, 0, do) }
}

func (b *bench) drive(server, callers int, length time.Duration, do call) sample {
	took := make([]series, callers)
	group, ctx := errgroup.WithContext(b.ctx)
	serverBefore, loadBefore, start := cpuTime(server), ownCPUTime(), time.Now()
	for caller := range callers {
		group.Go(func() error {
			for last := time.Now(); ctx.Err() == nil; {
				if err := do(caller); err != nil {
					return err
				}
				now := time.Now()
				took[caller], last = append(took[caller], now.Sub(last).Seconds()), now
				if now.Sub(start) >= length {
					return nil
				}
			}
			return ctx.Err()
		})
	}
	check(group.Wait())
	elapsed, serverUsed, loadUsed := time.Since(start), cpuTime(server)-serverBefore, ownCPUTime()-loadBefore
	all := slices.Concat(took...)
	calls := float64(len(all))
	return sample{rate: calls / elapsed.Seconds(), median: all.median(), p99: all.quantile(0.99), server: serverUsed / calls, load: loadUsed / calls}
}

// cpuTime reads the clock of clock_getcpuclockid(3), which counts nanoseconds where /proc counts ticks.
func cpuTime(pid int) float64 {
	if pid == 0 {
		return 0
	}
	var now unix.Timespec
	check(unix.ClockGettime(^int32(pid)<<3|2, &now))
	return time.Duration(now.Nano()).Seconds()
}

// ownCPUTime includes the commands that have been waited for.
func ownCPUTime() float64 {
	var children unix.Rusage
	check(unix.Getrusage(unix.RUSAGE_CHILDREN, &children))
	return cpuTime(os.Getpid()) + time.Duration(children.Utime.Nano()+children.Stime.Nano()).Seconds()
}

func memory(pid int) procfs.ProcStatus { return must(must(procfs.NewProc(pid)).NewStatus()) }

func peakRSS(pid int) series { return series{float64(memory(pid).VmHWM)} }
