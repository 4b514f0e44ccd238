package audit

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	"gw/audit/internal/logfile"
	"gw/audit/internal/pace"
	"gw/audit/internal/segments"
	"gw/audit/internal/store"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate/alarm"
)

const (
	// segmentLength bounds what is replayed at start-up and scanned by a query.
	segmentLength = 4096
	// segmentRuns ends a segment early. Each new run changes pages of its own in a large index, and commits wait for that.
	segmentRuns = 64
	// The space that only endings may use: a base, and a share for each run and action that has yet to end.
	reserveBase   = 512 << 10
	reserveEach   = 2 << 10
	retryInterval = 100 * time.Millisecond
	// checkInterval is how soon an idle log notices that its files were moved.
	checkInterval = time.Second
	// What chaining and bbolt add to a record, and bbolt to an entry of the index.
	recordOverhead = 72
	entryOverhead  = 16
)

// maxHeldSegments is how many segments the index waits for a snapshot to finish.
var maxHeldSegments = 256

// writer is the one goroutine that changes the log. It commits whatever is waiting.
type writer struct {
	*Log
	// ahead runs one commit ahead of Log.committed, to vet each record before it is written.
	ahead *logfile.State
	// held are endings whose commit failed.
	held []*gwv1.Record
	// failed is the error of the last attempt, broken one that no retry can mend, and misplaced that of keepFiles.
	failed, broken, misplaced error
	rotateAt                  int64
	currentPath               string
	lock                      *os.File
	keyInfo                   os.FileInfo
	// marked is the last record that the lock file knows of.
	marked uint64
}

func (w *writer) run() {
	defer close(w.stopped)
	stopCopying, copyingStopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(copyingStopped)
		w.copyEndedRuns(stopCopying)
	}()
	check := alarm.Beat(checkInterval)
	var retry <-chan time.Time
	var last pace.Commit
	for closed := false; !closed; {
		if retry == nil && w.failed != nil && w.broken == nil {
			retry = time.After(retryInterval)
		}
		select {
		case <-w.wake:
		case <-retry:
		case <-check:
			check = alarm.Beat(checkInterval)
			if w.failed == nil {
				w.report(w.keepFiles(true))
			}
			w.mark()
			continue
		case errand := <-w.errands:
			errand(w)
			continue
		}
		retry = nil
		pace.Gather(last, w.queued)
		w.queue.Lock()
		waiting := w.queue.batch
		w.queue.batch, closed = newBatch(len(waiting.commits)), w.queue.closed
		w.queue.Unlock()
		if len(waiting.commits) > 0 || w.failed != nil {
			began := time.Now()
			w.report(w.commit(waiting.commits))
			last = pace.Commit{Ended: time.Now(), Took: time.Since(began), Released: len(waiting.commits), Queued: w.queued()}
		}
		close(waiting.done)
		w.maintain()
	}
	if len(w.held) > 0 {
		w.closeErr = fmt.Errorf("%d endings were not recorded: %w", len(w.held), w.failed)
	}
	if w.broken == nil {
		w.closeErr = errors.Join(w.closeErr, w.keepFiles(true))
	}
	w.mark()
	close(stopCopying)
	w.closeErr = errors.Join(w.closeErr, w.closeFiles())
	<-copyingStopped
}

func (w *writer) closeFiles() error {
	err := w.ended.close()
	if w.current != nil {
		err = errors.Join(err, w.current.Close())
	}
	return errors.Join(err, store.Release(w.lock))
}

// copyEndedRuns does a rotation's slow half, and reports the first of a series of failures.
func (l *Log) copyEndedRuns(stop <-chan struct{}) {
	for failing := false; ; {
		err := l.ended.catchUp()
		if err != nil && !failing && !errors.Is(err, ErrClosed) && l.options.OnRotate != nil {
			l.options.OnRotate("", fmt.Errorf("%s cannot be brought up to date; gw keeps trying: %w", l.ended.path(), err))
		}
		failing = err != nil
		select {
		case <-stop:
			return
		case <-l.rotated:
		case <-alarm.Beat(checkInterval):
		}
	}
}

func (w *writer) report(err error) {
	if errors.Is(err, store.ErrUnsure) {
		w.broken = err
	}
	if err != nil || w.failed != nil {
		w.queue.Lock()
		w.failed, w.queue.err = err, err
		w.queue.Unlock()
	}
}

func (w *writer) reserve() int64 {
	return reserveBase + reserveEach*int64(w.ahead.Active+len(w.ahead.Running))
}

// commit gives each waiter its result, and returns the error that new actions would meet.
func (w *writer) commit(commits []*Commit) error {
	began := time.Now()
	if len(w.held) > 0 {
		again := make([]*Commit, len(w.held))
		for i, record := range w.held {
			again[i] = &Commit{record: record}
		}
		commits, w.held = append(again, commits...), nil
	}
	size := 0
	for _, c := range commits {
		size += proto.Size(c.record) + recordOverhead
		if change := c.record.GetLockdownChanged(); change.GetLocked() && !store.Exists(w.path(lockdownFile)) {
			w.noteLockdown(change)
		}
	}
	refusal := w.broken
	if refusal == nil {
		refusal = w.keepFiles(false)
	}
	if refusal != nil {
		w.hold(commits, refusal)
		return refusal
	}
	full := unwritable(w.current.MakeRoom(w.reserve() + int64(2*size+reserveEach*len(commits))))
	w.vet(commits, full)
	records := w.current.staged
	if len(records) == 0 && (full != nil || w.failed == nil) {
		w.hold(commits, nil)
		return full
	}
	if err := w.write(); err != nil {
		w.hold(commits, err)
		return err
	}
	w.hold(commits, nil)
	if w.options.OnCommit != nil && len(records) > 0 {
		w.options.OnCommit(len(records), time.Since(began))
	}
	return full
}

// write commits the staged records, and shows them to readers.
func (w *writer) write() error {
	c := w.current
	if err := unwritable(c.commit()); err != nil {
		if errors.Is(err, store.ErrUnsure) {
			return err
		}
		ahead, loadErr := c.load()
		if loadErr != nil {
			return store.Unsure(err)
		}
		w.ahead = ahead
		return err
	}
	w.mu.Lock()
	w.head, w.size = c.head, c.Used()
	var err error
	var lockdown *gwv1.LockdownChanged
	runEnded := false
	for _, record := range c.staged {
		if err == nil {
			err = w.committed.Apply(record)
		}
		if change := record.GetLockdownChanged(); change != nil {
			lockdown, w.lost = change, nil
		}
		runEnded = runEnded || record.GetRunEnded() != nil
	}
	w.mu.Unlock()
	if lockdown != nil {
		w.noteLockdown(lockdown)
	}
	if runEnded || lockdown != nil {
		w.mark()
	}
	if err != nil {
		return store.Unsure(err)
	}
	return nil
}

// vet stages the records that may be written, and fails the others.
func (w *writer) vet(commits []*Commit, full error) {
	w.current.begin()
	// Counts keep coming on a full disk, and must leave the reserve to what ends only once.
	roomForCounts := w.current.Room() > w.reserve()-reserveBase/2
	for _, c := range commits {
		if full != nil && (!endsSomething(c.record) || c.record.GetRefusalsCounted() != nil && !roomForCounts) {
			c.err = full
			continue
		}
		err := w.recall(c.record)
		if err == nil {
			err = w.current.stage(w.ahead, c.record)
		}
		if err != nil {
			c.record, c.err = nil, fmt.Errorf("the audit log refuses the record: %w", err)
		}
	}
}

// recall brings a run that ended in an earlier file into this one, if the record is a refusal that counts against it.
// It fails if the record would create that run again.
func (w *writer) recall(record *gwv1.Record) error {
	refused, counted, created := record.GetActionRefused(), record.GetRefusalsCounted(), record.GetRunCreated()
	id := cmp.Or(refused.GetAttempt().GetRunId(), counted.GetRunId(), created.GetRunId())
	if id == "" || w.ahead.Runs[id] != nil || logfile.OfNoRun(cmp.Or(refused.GetReason(), counted.GetReason())) {
		return nil
	}
	if known, err := w.ahead.CopyOfRun(id); known != nil || err != nil {
		return err
	}
	earlier, err := w.ended.run(id)
	if earlier == nil {
		return err
	}
	if created != nil {
		return fmt.Errorf("run %q is created a second time", id)
	}
	return w.current.stage(w.ahead, &gwv1.Record{Time: record.Time, Event: &gwv1.Record_RunRecalled{RunRecalled: earlier}})
}

// hold gives the commit's error to those that have none yet, and keeps the endings that failed.
func (w *writer) hold(commits []*Commit, err error) {
	type tally struct {
		runID  string
		uid    uint32
		hasUID bool
		reason gwv1.Reason
	}
	tallies := map[tally]*gwv1.RefusalsCounted{}
	for _, c := range commits {
		if c.err == nil {
			c.err = err
		}
		if c.err == nil || !endsSomething(c.record) {
			continue
		}
		if counted := c.record.GetRefusalsCounted(); counted != nil {
			key := tally{counted.RunId, counted.GetUid(), counted.Uid != nil, counted.Reason}
			if earlier := tallies[key]; earlier != nil {
				earlier.Count += counted.Count
				continue
			}
			tallies[key] = counted
		}
		w.held = append(w.held, c.record)
	}
}

// maintain does what no caller waits for.
func (w *writer) maintain() {
	if w.ahead.Tail.Length() >= segmentLength {
		w.ahead.Tail.Cut()
	}
	due := w.ahead.Tail.Cuts > 0 || w.ahead.NewRuns() >= segmentRuns
	if w.failed == nil && (w.ahead.Tail.Cuts > maxHeldSegments || due && !w.current.HasSnapshot()) {
		w.report(unwritable(w.indexTail()))
	}
	if w.failed == nil && w.current.Used() >= w.rotateAt {
		sealed, err := w.rotate()
		if err != nil {
			// The current file can go on, and the next try may have the room that this one lacked.
			w.rotateAt = w.current.Used() + w.options.RotateAt/16
		}
		if w.options.OnRotate != nil {
			w.options.OnRotate(sealed, err)
		}
	}
}

// indexTail brings the index up to the last record.
func (w *writer) indexTail() error {
	w.ahead.Tail.Cut()
	if w.ahead.Tail.Cuts == 0 {
		return nil
	}
	entries, size := w.ahead.SegmentEntries(), 0
	for _, e := range entries {
		size += 2 * (entryOverhead + len(e.Key) + len(e.Value))
	}
	if err := w.current.MakeRoom(w.reserve() + int64(size)); err != nil {
		return err
	}
	if err := w.current.Write(entries, segments.Buckets...); err != nil {
		return err
	}
	w.ahead.CloseSegment()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.committed.CloseSegment()
	return nil
}

func endsSomething(record *gwv1.Record) bool {
	switch record.GetEvent().(type) {
	case *gwv1.Record_ActionEnded, *gwv1.Record_RunEnded, *gwv1.Record_RefusalsCounted, *gwv1.Record_DaemonStopped:
		return true
	}
	return record.GetLockdownChanged().GetLocked()
}

func unwritable(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrUnsure):
		return fmt.Errorf("the audit log cannot be written: %w", err)
	}
	return fmt.Errorf("the audit log cannot be written (%w); gw resumes by itself once its disk has room and works", err)
}
