package audit

import (
	"gw/audit/internal/boltread"
	"gw/audit/internal/logfile"
	"gw/audit/internal/store"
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
	file, err := l.current.Reader(l.path(CurrentFile))
	if err != nil {
		return nil, err
	}
	return &logfile.File{File: file, First: l.current.first, Head: l.head}, nil
}

// BeginSnapshot calls save, which must be brief, between two commits. A later commit changes only the paths to the head
// and to the last record, because the index waits in memory until the snapshot is closed.
func (l *Log) BeginSnapshot(save func(s *store.Snapshot, last uint64) error) (s *store.Snapshot, err error) {
	err = l.betweenCommits(func(w *writer) (err error) {
		s, err = w.current.BeginSnapshot(l.path(CurrentFile), func(s *store.Snapshot) error { return save(s, w.current.head.Records) })
		return err
	})
	return s, err
}
