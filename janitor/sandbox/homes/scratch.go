package homes

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"gw/janitor/sandbox/fspath"
)

const (
	// KeepLeftovers is how long the files that a run left are kept.
	KeepLeftovers = 30 * 24 * time.Hour
	// lockTime is far longer than a run needs to lock the scratch folder that it has just made.
	lockTime = time.Minute
)

// HasLiveRuns reports whether any run may be live. It moves the folders of runs that a crash ended to the leftovers.
func (s Store) HasLiveRuns() (live bool) {
	for _, dir := range s.folders("live") {
		if !olderThan(dir, lockTime) {
			live = true
			continue
		}
		lock, err := lockDir(dir)
		if err != nil {
			live = true
			continue
		}
		_ = os.MkdirAll(s.path("left"), 0o700)
		_ = os.Rename(dir, s.path("left", filepath.Base(dir)))
		lock.Close()
	}
	return live
}

// NewScratch makes and locks a folder for a live run.
func (s Store) NewScratch(runID string) (dir string, lock *os.File, err error) {
	if dir, err = s.newFolder("live", runID); err != nil {
		return "", nil, err
	}
	if lock, err = os.Open(dir); err != nil {
		return "", nil, err
	}
	return dir, lock, unix.Flock(int(lock.Fd()), unix.LOCK_SH)
}

// NewLeftovers makes the folder for the files that a run left, and removes those older than KeepLeftovers.
func (s Store) NewLeftovers(runID string) (string, error) {
	for _, old := range s.folders("left") {
		if olderThan(old, KeepLeftovers) {
			_ = fspath.RemoveAll(old) // `gw homes list` goes on showing one that stays.
		}
	}
	return s.newFolder("left", runID)
}

// newFolder names the folder after the run, unless a run of another gateway has that ID.
func (s Store) newFolder(part, runID string) (string, error) {
	if err := os.MkdirAll(s.path(part), 0o700); err != nil {
		return "", err
	}
	dir := s.path(part, runID)
	if err := os.Mkdir(dir, 0o700); !errors.Is(err, fs.ErrExist) {
		return dir, err
	}
	return os.MkdirTemp(s.path(part), runID+"-")
}

func olderThan(path string, age time.Duration) bool {
	var stat unix.Stat_t
	return unix.Lstat(path, &stat) == nil && time.Since(time.Unix(stat.Ctim.Unix())) > age
}

// Discard moves a scratch folder to the trash, which is quicker than deleting it.
func (s Store) Discard(scratch string) error {
	if os.MkdirAll(s.path("trash"), 0o700) != nil || os.Rename(scratch, s.path("trash", filepath.Base(scratch))) != nil {
		return fspath.RemoveAll(scratch)
	}
	return nil
}

// EmptyTrash deletes what was discarded. What it cannot delete, a later call tries again.
func (s Store) EmptyTrash() {
	for _, dir := range s.folders("trash") {
		_ = fspath.RemoveAll(dir)
	}
}
