package audit

import (
	"os"

	"golang.org/x/sys/unix"

	"gw/audit/internal/boltread"
	"gw/audit/internal/logfile"
	gwv1 "gw/proto/gw/v1"
)

// Run returns a run as of the last commit, or nil if there never was one of that name.
func (l *Log) Run(id string) (*gwv1.RunState, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if found, err := l.committed.CopyOfRun(id); found != nil || err != nil {
		return found, err
	}
	return l.ended.run(id)
}

// RunByToken is Run for the SHA-256 of a token.
func (l *Log) RunByToken(hash []byte) (*gwv1.RunState, error) {
	l.mu.RLock()
	id, err := l.committed.RunOfToken(hash)
	l.mu.RUnlock()
	if id == "" && err == nil {
		var earlier []byte
		earlier, err = l.ended.get(logfile.TokensBucket, hash)
		id = string(earlier)
	}
	if id == "" {
		return nil, err
	}
	return l.Run(id)
}

// RecentRuns returns the active runs, and those that ended lately, in the order of their IDs.
func (l *Log) RecentRuns() []*gwv1.RunState {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.committed.RecentRuns()
}

// UsedRequest returns the action that a run started with this key, or nil. It has no outcome while it runs.
// The keys of an ended run are known only until the next rotation.
func (l *Log) UsedRequest(runID string, requestID []byte) (*gwv1.UsedRequest, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.committed.Request(runID, requestID)
}

// The rest of this file is for package query.

// Dir returns the log's folder.
func (l *Log) Dir() string { return l.options.Dir }

// Closed returns a channel that is closed once the log is.
func (l *Log) Closed() <-chan struct{} { return l.stopped }

// ViewEndedRuns reads each place that holds the runs of sealed files, newest first.
func (l *Log) ViewEndedRuns(read func(*boltread.Tree) error) error { return l.ended.view(read) }

// Current opens the file that is being written, as of the last commit.
func (l *Log) Current() (*logfile.File, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	handle, err := l.current.reopen(l.path(CurrentFile))
	if err != nil {
		return nil, err
	}
	return &logfile.File{File: boltread.Live(handle, l.current.db), First: l.current.first, Head: l.head}, nil
}

// reopen does not go by the name, which may lead to another file by now.
func (d *database) reopen(name string) (*os.File, error) {
	fd, err := unix.FcntlInt(d.file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// maxHeldSegments is how many segments the index waits for a snapshot to finish.
var maxHeldSegments = 256

// Snapshot is the current file as of one commit. Only the pages that Volatile names after reading the head and the
// last record change under it, because the index waits in memory. Close it.
type Snapshot struct {
	*os.File
	Size        int64
	of          *current
	indexWrites uint64
}

// BeginSnapshot calls save, which must be brief, before any commit changes the snapshot's pages.
func (l *Log) BeginSnapshot(save func(s *Snapshot, last uint64) error) (s *Snapshot, err error) {
	err = l.betweenCommits(func(w *writer) error {
		c := w.current
		handle, err := c.reopen(l.path(CurrentFile))
		if err != nil {
			return err
		}
		c.snapshots.Add(1)
		s = &Snapshot{File: handle, Size: c.used, of: c, indexWrites: c.indexWrites}
		if err = save(s, c.head.Records); err != nil {
			_ = s.Close()
		}
		return err
	})
	return s, err
}

// Overtaken reports whether the index could wait no longer, so that what was read lately may be wrong.
func (s *Snapshot) Overtaken() bool { return s.of.recycled.Load() > s.indexWrites }

// Close lets the index be written again.
func (s *Snapshot) Close() error {
	s.of.snapshots.Add(-1)
	return s.File.Close()
}
