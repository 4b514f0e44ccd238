package fleet

import (
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"gw/audit"
	"gw/gateway/config"
	"gw/gateway/fleettest"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newFollower has no goroutines, so that a test can choose the order of things.
func newFollower(t *testing.T) *follower {
	clock, err := runstate.SystemClock()
	must(t, err)
	log, err := audit.Open(audit.Options{Dir: t.TempDir()})
	must(t, err)
	runs, err := runstate.Open(log, clock, runstate.Events{})
	must(t, err)
	t.Cleanup(func() {
		runs.Close()
		must(t, log.Close())
	})
	n := &Node{
		Options: Options{Runs: runs, Log: log, Clock: clock, Logger: slog.New(slog.DiscardHandler)}, ctx: t.Context(),
		moved: make(chan struct{}), unshared: map[string]uint64{}, peers: map[string]time.Time{},
	}
	runs.Join(n.markUnshared)
	return &follower{Node: n}
}

// If the mark were gone for a moment, Spread could call the roll without having shared the ending.
func TestAnEndingStaysMarkedWhileItsRunIsApplied(t *testing.T) {
	f, hash := newFollower(t), runstate.HashToken(runstate.NewToken())
	run, err := f.Runs.Create(&gwv1.RunCreated{RunId: "r", TokenHash: hash[:], Deadline: f.Clock.In(time.Hour)})
	must(t, err)
	active, _ := run.State()
	f.Runs.End(runstate.Order{Cause: gwv1.EndCause_END_CAUSE_EXPIRE}, run)

	applied := make(chan struct{})
	var applying sync.WaitGroup
	defer applying.Wait()
	applying.Go(func() {
		defer close(applied)
		for range 5000 {
			f.backlog = map[string]*gwv1.SharedRun{"r": {State: active}}
			f.apply(position{}, nil)
		}
	})
	for marked := true; marked; f.locked(func() { _, marked = f.unshared["r"] }) {
		select {
		case <-applied:
			return
		default:
		}
	}
	t.Error("the ending was not marked")
}

// A restore that marks the history as compacted ends a watch with no sign of a loss.
func TestAReadingNoticesThatEtcdWentBack(t *testing.T) {
	f := newFollower(t)
	var err error
	f.store, err = dial(&config.Fleet{Endpoints: []string{"http://" + fleettest.New(t, 1, "http").Members[0].Address}})
	must(t, err)
	defer f.store.client.Close()
	f.applied, f.peers["b"] = position{loads: 1, revision: 99, head: "later"}, time.Now()
	_, err = f.load(false)
	if must(t, err); !slices.Equal(f.formerPeers, []string{"b"}) {
		t.Errorf("endings would wait for %q", f.formerPeers)
	}
}
