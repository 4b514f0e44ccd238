// Package audit writes gw's log: a hash chain of records in a bbolt file, whose head is signed in every
// commit. Package query reads logs, and package verify checks them. docs/audit-format.md specifies the format.
package audit

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"gw/audit/internal/boltread"
	"gw/audit/internal/logfile"
	gwv1 "gw/proto/gw/v1"
)

// DefaultRotateAt is how much a file grows before it is sealed.
const DefaultRotateAt = 1 << 30

var (
	// ErrInUse means that another process has the log open.
	ErrInUse = boltread.ErrInUse
	// ErrNewerFormat means that a later version of gw wrote the log.
	ErrNewerFormat = logfile.ErrNewerFormat
	// ErrClosed is the error of a log after Close.
	ErrClosed = errors.New("the audit log is closed")
)

// Checkpoint is a signed head of a log.
type Checkpoint = logfile.Checkpoint

// ParseCheckpoint reads exactly one checkpoint, as Log.Checkpoint returns it. It does not check the signature.
func ParseCheckpoint(text string) (Checkpoint, error) { return logfile.ParseCheckpoint(text) }

// Options say where and how a log is written.
type Options struct {
	Dir string
	// RotateAt is in bytes. Zero means DefaultRotateAt.
	RotateAt int64
	// Now is time.Now if nil.
	Now func() time.Time
	// OnCommit is called by the writer after each commit, and must not block.
	OnCommit func(records int, took time.Duration)
	// OnRotate is called likewise when the log has tried to rotate by itself, or has failed to tidy up after a rotation.
	OnRotate func(sealed string, err error)
	// OnRepair is told, likewise, when the current file had been moved or replaced and was written again.
	OnRepair func(detail string)
	// Verify, if set, checks the current file before it is written to. Open itself checks only its two ends.
	Verify func(path, publicKey string) error
}

// Log is a log that is open for writing. It is safe for concurrent use.
type Log struct {
	options Options
	key     string
	ended   *endedRuns

	queue struct {
		sync.Mutex
		*batch
		err    error
		closed bool
	}
	wake, rotated chan struct{}
	errands       chan func(*writer)
	stopped       chan struct{}
	closeErr      error

	// mu guards what readers see: the log as of its last commit. It is never held across a sync.
	mu        sync.RWMutex
	current   *current
	committed *logfile.State
	head      Checkpoint
	size      int64
	// lost is a lockdown that Open found only in the folder, until it is recorded.
	lost *gwv1.LockdownChanged
}

// batch is the records that one transaction commits.
type batch struct {
	commits []*Commit
	done    chan struct{}
}

func newBatch(size int) *batch {
	return &batch{commits: make([]*Commit, 0, size), done: make(chan struct{})}
}

// Commit is the promise of one record.
type Commit struct {
	record *gwv1.Record
	done   <-chan struct{}
	err    error
}

// Wait returns nil once the record is durable.
//
// After an error, a record that ends something (an action, a run, a count of refusals, or service by a
// lockdown) stays queued and is written when that is possible. Any other is dropped. A record that
// verification would reject, such as a start after its run's end, is always dropped with an error.
func (c *Commit) Wait() error {
	if c.done != nil {
		<-c.done
	}
	return c.err
}

// Durable reports whether Wait would return nil at once.
func (c *Commit) Durable() bool {
	select {
	case <-c.done:
		return c.err == nil
	default:
		return false
	}
}

// Append queues a record that has its Time and Event, which is the log's from then on. Records are
// written in the order of the calls. Append does no I/O, so the caller may hold its own lock.
func (l *Log) Append(record *gwv1.Record) *Commit {
	c := &Commit{record: record}
	l.queue.Lock()
	if l.queue.closed {
		l.queue.Unlock()
		return &Commit{err: ErrClosed}
	}
	c.done = l.queue.done
	l.queue.commits = append(l.queue.commits, c)
	first := len(l.queue.commits) == 1
	l.queue.Unlock()
	if first {
		notify(l.wake)
	}
	return c
}

func (l *Log) queued() int {
	l.queue.Lock()
	defer l.queue.Unlock()
	return len(l.queue.commits)
}

// notify never blocks: one signal that is waiting is enough.
func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// betweenCommits has the writer run a function.
func (l *Log) betweenCommits(errand func(*writer) error) error {
	result := make(chan error, 1)
	select {
	case l.errands <- func(w *writer) { result <- errand(w) }:
		return <-result
	case <-l.stopped:
		return ErrClosed
	}
}

// Err says why new actions cannot be recorded, and what to do. It clears by itself once that is done.
func (l *Log) Err() error {
	l.queue.Lock()
	defer l.queue.Unlock()
	if l.queue.closed {
		return ErrClosed
	}
	return l.queue.err
}

// Close commits what is queued. It fails if an ending could not be written.
func (l *Log) Close() error {
	l.queue.Lock()
	l.queue.closed = true
	l.queue.Unlock()
	notify(l.wake)
	<-l.stopped
	return l.closeErr
}

// Checkpoint returns the signed head, and the number of its last record.
func (l *Log) Checkpoint() (text string, records uint64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.head.Text, l.head.Records
}

// PublicKey returns the line that PublicKeyFile holds.
func (l *Log) PublicKey() string { return l.key }

// Size returns the bytes in use in the current file.
func (l *Log) Size() int64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.size
}

// Lockdown returns the last change of the lockdown, or nil. One that the log had lost counts before it is recorded.
func (l *Log) Lockdown() *gwv1.LockdownChanged {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return cmp.Or(l.lost, l.committed.Lockdown)
}
