package runstate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"gw/audit"
	"gw/audit/query"
	gwv1 "gw/proto/gw/v1"
)

// withBrokenDisk runs step while the log's descriptor cannot be written to.
func (w *world) withBrokenDisk(step func()) {
	readOnly, err := os.Open(filepath.Join(w.log.Dir(), audit.CurrentFile))
	w.must(err)
	defer readOnly.Close()
	file, err := readOnly.Stat()
	w.must(err)
	fd := 0
	for ; ; fd++ {
		if info, err := os.Stat(fmt.Sprint("/proc/self/fd/", fd)); err == nil && os.SameFile(info, file) && fd != int(readOnly.Fd()) {
			break
		}
	}
	writable, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	w.must(errors.Join(err, unix.Dup3(int(readOnly.Fd()), fd, unix.O_CLOEXEC)))
	step()
	w.must(errors.Join(unix.Dup3(writable, fd, unix.O_CLOEXEC), unix.Close(writable)))
	for w.log.Err() != nil {
		time.Sleep(time.Millisecond)
	}
}

// overtake calls second while first waits for its record, and returns first's error.
func (w *world) overtake(first func() error, second func()) error {
	gate, result := make(chan struct{}), make(chan error, 1)
	w.gate.Store(&gate)
	go func() { result <- first() }()
	<-gate
	second()
	<-gate
	return <-result
}

func TestWhatIsNotRecordedGrantsNothing(t *testing.T) {
	w := newWorld(t)
	run, budget := w.create("r", time.Hour), Budget{MaxActions: 1}
	w.withBrokenDisk(func() {
		if _, err := w.tryCreate("new", time.Hour); err == nil || w.run("new") != nil {
			t.Error("a run was created")
		}
		if w.Extend(run, w.clock.In(2*time.Hour), nil) == nil {
			t.Error("a run was extended")
		}
		if reason := w.act(run, budget); reason != gwv1.Reason_REASON_AUDIT_UNAVAILABLE {
			t.Errorf("an action got %v", reason)
		}
	})
	if reason := w.act(run, budget); reason != 0 {
		t.Errorf("an action that never started used the budget: %v", reason)
	}
	w.pass(time.Hour)
	w.expect("r", expired)
	w.withBrokenDisk(func() {
		if w.Lockdown(nil, nil).Wait(t.Context()) == nil {
			t.Error("the lockdown passed for recorded")
		}
		if w.Unlock(nil) == nil || !w.Summary().LockedDown {
			t.Error("the lockdown was lifted")
		}
	})
	w.verify()
}

func TestAnEndingThatIsNotRecordedIsNotForgotten(t *testing.T) {
	w := newWorld(t)
	run := w.create("r", time.Hour)
	w.withBrokenDisk(func() {
		if w.End(expire, run).Wait(t.Context()) == nil {
			t.Error("the ending passed for recorded")
		}
		w.pass(2 * keepEnded)
		w.evict(keepEnded)
		w.expect("r", expired)
	})
	w.verify()
}

func TestAnEndingOvertakesWhatWaitsForTheDisk(t *testing.T) {
	w := newWorld(t)
	run := w.create("r", time.Hour)
	extend := func() error { return w.Extend(run, w.clock.In(2*time.Hour), nil) }
	if err := w.overtake(extend, func() { w.End(expire, run) }); gwv1.ReasonOf(err) != expired || gwv1.ReasonOf(extend()) != expired {
		t.Errorf("an extension got %v", err)
	}
	w.must(w.End(expire, run).Wait(t.Context()))

	var lockdown *Ending
	lock := func() { lockdown = w.Lockdown(nil, nil) }
	create := func() error {
		_, err := w.tryCreate("new", time.Hour)
		return err
	}
	if err := w.overtake(create, lock); gwv1.ReasonOf(err) != gwv1.Reason_REASON_LOCKED_DOWN {
		t.Errorf("a creation got %v", err)
	}
	w.expect("new", expired)
	w.must(lockdown.Wait(t.Context()))
	if err := w.overtake(func() error { return w.Unlock(nil) }, lock); err == nil || !w.Summary().LockedDown {
		t.Errorf("an unlock got %v", err)
	}
	w.verify()
}

func TestACrashInTheMiddleOfALockdownSparesNoRun(t *testing.T) {
	w := newWorld(t)
	w.create("r", time.Hour)
	w.must(w.appendLockdown(&gwv1.LockdownChanged{Locked: true}).Wait())
	w.restart()
	w.expect("r", expired)
}

func TestAnEndingWaitsForItsActions(t *testing.T) {
	w := newWorld(t)
	run, id := w.create("r", time.Hour), uuid.Must(uuid.NewV7())
	action := Action{ID: id, Cut: func(error) {}}
	flight, _ := run.Enter(action)
	if _, refusal := flight.Admit(&gwv1.ActionStarted{Attempt: &gwv1.Attempt{ActionId: id[:], RunId: "r"}}, Budget{}); refusal != nil {
		t.Fatal(refusal)
	}
	ending := w.End(expire, run)
	w.must(run.endCommit.Wait())
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if ending.Wait(brief) == nil {
		t.Error("the ending was complete with an action in flight")
	}
	if _, refusal := run.Enter(action); refusal == nil {
		t.Error("an action entered, which nothing would cut off")
	}
	flight.Leave()
	w.must(ending.Wait(t.Context()))
}

func TestEndedWaitsForEarlierActionsAndTheLastRecord(t *testing.T) {
	w := newWorld(t)
	busy, last, id := w.create("busy", time.Hour), w.create("last", time.Hour), uuid.Must(uuid.NewV7())
	flight, _ := busy.Enter(Action{ID: id, Cut: func(error) {}})
	if _, refusal := flight.Admit(&gwv1.ActionStarted{Attempt: &gwv1.Attempt{ActionId: id[:], RunId: "busy"}}, Budget{}); refusal != nil {
		t.Fatal(refusal)
	}
	w.End(expire, busy)
	w.must(busy.endCommit.Wait())
	w.withBrokenDisk(func() {
		w.End(expire, last)
		if cut := w.Ended().CutOff; cut != 1 {
			t.Errorf("it waits for %d actions", cut)
		}
		flight.Leave()
		if w.Ended().Wait(t.Context()) == nil {
			t.Error("the last ending passed for recorded")
		}
	})
	w.must(w.Ended().Wait(t.Context()))
	w.pass(2 * keepEnded)
	w.evict(keepEnded)
	if runs := w.Ended().Runs; len(runs) != 1 {
		t.Errorf("it still holds %d runs", len(runs))
	}
}

func TestALateAttemptIsRecordedAsOneWhateverCameBefore(t *testing.T) {
	w := newWorld(t)
	run, id := w.create("r", time.Hour), uuid.Must(uuid.NewV7())
	run.refusals = allowance{used: RefusalAllowance, next: never.Boot}
	w.End(expire, run)
	refusal := w.Refuse(run, &gwv1.Attempt{ActionId: id[:], RunId: "r"}, gwv1.Errorf(gwv1.Reason_REASON_POLICY_DENIED, "no"), nil)
	if logged, err := query.Of(w.log).Action(id); refusal.Reason != expired || logged == nil {
		t.Errorf("told %v; logged %v, %v", refusal, logged, err)
	}
}
