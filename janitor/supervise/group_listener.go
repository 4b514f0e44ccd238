package supervise

import (
	"os"
	"syscall"
	"time"
)

// maxSignalSkew is how far apart the caller and the group listener may notice one signal.
const maxSignalSkew = 300 * time.Millisecond

// groupListener is a process in the caller's group that reports its signals. Go does not tell to whom a
// signal was sent, and Ctrl-C must reach the command exactly once, as must `kill -INT` of the caller alone.
type groupListener struct {
	process *os.Process
	reports *os.File
	// seen holds, for each signal, when the group listener reported it.
	seen map[syscall.Signal]chan time.Time
}

func startGroupListener() (*groupListener, error) {
	reports, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	process, err := startHelper(groupListenerName, nil, []*os.File{theirs}, nil)
	if err != nil {
		return nil, err
	}
	g := &groupListener{process: process, reports: reports, seen: map[syscall.Signal]chan time.Time{}}
	for _, sig := range relayed {
		g.seen[sig] = make(chan time.Time, backlog)
	}
	return g, nil
}

// reportSignals is the group listener's own work. Its first byte says that it is ready, and it ends with the caller.
func reportSignals(reports *os.File) {
	caught := catch()
	go func() {
		_, _ = reports.Write([]byte{0})
		for sig := range caught {
			_, _ = reports.Write([]byte{byte(sig.(syscall.Signal))})
		}
	}()
	_, _ = reports.Read(make([]byte, 1))
}

// listen waits until the group listener is ready, and from then on collects its reports.
func (g *groupListener) listen() {
	report := make([]byte, 1)
	_, _ = g.reports.Read(report)
	go func() {
		for {
			if _, err := g.reports.Read(report); err != nil {
				return
			}
			select {
			case g.seen[syscall.Signal(report[0])] <- time.Now():
			default:
			}
		}
	}()
}

// saw reports whether the group listener got the signal that the caller has just got.
func (g *groupListener) saw(sig syscall.Signal) bool {
	asked, timeout := time.Now(), time.After(maxSignalSkew)
	for {
		select {
		case at := <-g.seen[sig]:
			if asked.Sub(at) < maxSignalSkew {
				return true
			}
		case <-timeout:
			return false
		}
	}
}

func (g *groupListener) close() {
	_ = g.process.Kill()
	_, _ = g.process.Wait()
	g.reports.Close()
}
