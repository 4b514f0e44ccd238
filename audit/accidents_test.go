package audit_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gw/audit"
	"gw/audit/internal/logfile"
	"gw/audit/query"
	"gw/audit/verify"
	gwv1 "gw/proto/gw/v1"
)

func await(condition func() bool) {
	for !condition() {
		time.Sleep(5 * time.Millisecond)
	}
}

// move moves files as mv does between disks: the copies are new files.
func move(t *testing.T, pattern, to string) {
	for _, path := range must(filepath.Glob(pattern)) {
		draft := filepath.Join(t.TempDir(), "draft")
		check(t, os.WriteFile(draft, must(os.ReadFile(path)), 0o600))
		check(t, errors.Join(os.Rename(draft, filepath.Join(to, filepath.Base(path))), os.Remove(path)))
	}
}

func TestAMovedOrReplacedFileIsWrittenAgain(t *testing.T) {
	dir, away, repairs := t.TempDir(), t.TempDir(), 0
	l := must(audit.Open(audit.Options{Dir: dir, OnRepair: func(string) { repairs++ }}))
	write(t, l, created("a"))
	move(t, filepath.Join(dir, "audit*.db"), away)
	start := started("a", "")
	write(t, l, start, ended(start), expired("a"))
	move(t, filepath.Join(away, "*"), dir)
	write(t, l, created("b"))
	equal(t, "actions", len(list(t, query.Of(l), nil)), 1)
	check(t, l.Close())
	equal(t, "repairs, and files set aside", []int{repairs, len(must(filepath.Glob(current(dir) + ".replaced-*")))}, []int{2, 1})
	equal(t, "started", wantOK(t, verifyDir(t, dir)).Started, 1)
	wantError(t, open(t, dir).Append(started("a", "")).Wait(), "after its run ended")
}

func TestNothingIsRecordedWhileAllTheFilesAreAway(t *testing.T) {
	t.Parallel()
	dir, away := t.TempDir(), t.TempDir()
	l := open(t, dir)
	write(t, l, created("a"))
	move(t, filepath.Join(dir, "audit*"), away)
	await(func() bool { return l.Err() != nil })
	for _, err := range []error{l.Err(), l.Append(started("a", "")).Wait(), l.Append(expired("a")).Wait()} {
		wantError(t, err, "put the log's files back")
	}
	equal(t, "the ending, before it is recorded", must(l.Run("a")).Ended, nil)
	move(t, filepath.Join(away, "*"), dir)
	await(func() bool { return must(l.Run("a")).Ended != nil && l.Err() == nil })
	check(t, l.Close())
	equal(t, "started", wantOK(t, verifyDir(t, dir)).Started, 0)
	wantError(t, open(t, dir).Append(started("a", "")).Wait(), "after its run ended")
}

func TestFilesThatLeaveDuringACommitLoseNoRecord(t *testing.T) {
	dir, away := t.TempDir(), t.TempDir()
	var duringCommit func()
	l := must(audit.Open(audit.Options{Dir: dir, Now: func() time.Time {
		if do := duringCommit; do != nil {
			duringCommit = nil
			do()
		}
		return time.Now()
	}}))
	write(t, l, created("a"))
	// mv copies a file to another disk while commits go on, and only then removes it.
	older := must(os.ReadFile(current(dir)))
	write(t, l, started("a", ""))
	duringCommit = func() { move(t, filepath.Join(dir, "audit*"), away) }
	write(t, l, started("a", ""))
	wantError(t, l.Append(started("a", "")).Wait(), "put the log's files back")
	check(t, os.WriteFile(current(away), older, 0o600))
	move(t, filepath.Join(away, "*"), dir)
	write(t, l, started("a", ""))
	check(t, l.Close())
	equal(t, "started", wantOK(t, verifyDir(t, dir)).Started, 3)
}

func TestAFileThatIsOverwrittenStopsTheLog(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	write(t, l, created("a"))
	older := must(os.ReadFile(current(dir)))
	write(t, l, created("b"))
	check(t, os.WriteFile(current(dir), older, 0o600))
	wantError(t, l.Append(expired("a")).Wait(), "overwritten while in use")
	wantError(t, l.Close(), "not recorded")
}

func TestAnOlderCopyIsNotTakenForTheLog(t *testing.T) {
	dir := stoppedLog(t)
	// One record is enough at any length, whatever its digits.
	for records := 2; records <= 20; records++ {
		older, record := must(os.ReadFile(current(dir))), created(strconv.Itoa(records))
		l := open(t, dir)
		write(t, l, record)
		check(t, errors.Join(l.Close(), os.WriteFile(current(dir), older, 0o600)))
		_, err := audit.Open(audit.Options{Dir: dir})
		wantError(t, err, fmt.Sprintf("had reached record %d: it is an older copy", records))
		check(t, os.Remove(filepath.Join(dir, audit.LockFile)))
		l = open(t, dir)
		write(t, l, record)
		check(t, l.Close())
	}
}

func TestALockdownOutlivesTheLog(t *testing.T) {
	lockdown := locked()
	lockdown.GetLockdownChanged().Id = "first"
	dir := stoppedLog(t, lockdown)
	move(t, filepath.Join(dir, "audit*"), t.TempDir())
	l := open(t, dir)
	equal(t, "the new log's lockdown", []any{l.Lockdown().GetLocked(), l.Lockdown().GetId()}, []any{true, "first"})
	write(t, l, &gwv1.Record{Event: &gwv1.Record_LockdownChanged{LockdownChanged: &gwv1.LockdownChanged{Id: "first"}}})
	check(t, l.Close())
	move(t, filepath.Join(dir, "audit*"), t.TempDir())
	equal(t, "after an unlock", open(t, dir).Lockdown(), nil)
}

func TestAReaderNeverKeepsAWriterOut(t *testing.T) {
	dir := stoppedLog(t, story()...)
	files := must(query.OpenFiles([]string{current(dir)}))
	defer files.Close()
	check(t, open(t, dir).Close())
	equal(t, "actions, while nothing was written", len(list(t, files, nil)), 3)
	_, err := verify.Check(t.Context(), []string{current(dir)}, verify.Options{Keys: keysOf(dir), Progress: func(_, _ uint64) {
		l := open(t, dir)
		write(t, l, locked())
		check(t, l.Close())
	}})
	for _, err := range []error{err, files.Unchanged(), files.Actions(t.Context(), nil, func(*gwv1.LoggedAction) error { return nil })} {
		wantError(t, err, "run this command again")
	}
}

func TestANewLogNeedsNoTemporaryFolderAndNoUnfinishedRestore(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", filepath.Join(dir, "missing"))
	check(t, os.Mkdir(filepath.Join(dir, audit.RestoreFolder), 0o700))
	_, err := audit.Open(audit.Options{Dir: dir})
	wantError(t, err, "run `gw restore` again")
	check(t, os.Remove(filepath.Join(dir, audit.RestoreFolder)))
	write(t, open(t, dir), locked())
}

func TestCommitsNeedNoDescriptorAndRotationFew(t *testing.T) {
	t.Parallel()
	if childDir == "" {
		if output, err := child(t, t.TempDir()).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	l, first := open(t, childDir), started("a", "")
	write(t, l, created("a"), first, ended(first))
	for range 40 {
		must(l.Rotate())
	}
	check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: 64}))
	var taken []int
	for fd, err := unix.Dup(0); err == nil; fd, err = unix.Dup(0) {
		taken = append(taken, fd)
	}
	write(t, l, expired("a"), locked())
	_, err := l.Rotate()
	wantError(t, err, "goes on in its current file")
	write(t, l, created("b"))
	for _, fd := range taken[:8] {
		check(t, unix.Close(fd))
	}
	must(l.Rotate())
	equal(t, "an action 41 files ago", query.Outcome(must(query.Of(l).Action(idOf(first)))), gwv1.Outcome_OUTCOME_OK)
}

func TestAPublicKeyThatWasMovedIsWrittenAgain(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	move(t, filepath.Join(dir, audit.PublicKeyFile), t.TempDir())
	must(l.Rotate())
	equal(t, "key", keysOf(dir)[0].String(), l.PublicKey())
	equal(t, "files whose runs wait to be copied", len(logfile.Numbered(dir, logfile.PendingName)), 0)
}
