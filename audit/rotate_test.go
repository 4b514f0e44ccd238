package audit_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"gw/audit"
	"gw/audit/internal/logfile"
	"gw/audit/query"
	"gw/audit/verify"
	gwv1 "gw/proto/gw/v1"
)

func TestRotationFreesNothing(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	running, records := started("a", "running"), append(story(), created("a"), locked())
	var done []*gwv1.Record
	for i := range audit.RequestsPerRecord + 2 {
		done = append(done, started("a", fmt.Sprint(i)))
		records = append(records, done[i], ended(done[i]))
	}
	write(t, l, append(records, running)...)
	before := must(l.Run("run-1"))
	sealed := must(l.Rotate())
	equal(t, "an ended run's key", query.Outcome(must(query.Of(l).Request("run-1", []byte("first")))), gwv1.Outcome_OUTCOME_OK)
	check(t, errors.Join(os.Remove(sealed), os.Remove(must(l.Rotate()))))
	equal(t, "the running action", query.Info(must(query.Of(l).Request("a", []byte("running")))), query.Info(&gwv1.LoggedAction{First: running}))
	write(t, l, ended(running))
	check(t, l.Close())

	l = open(t, dir)
	equal(t, "the ended run", must(l.RunByToken(tokenHash("run-1"))), before)
	equal(t, "lockdown", l.Lockdown().GetLocked(), true)
	wantError(t, l.Append(created("run-1")).Wait(), "created a second time")
	for _, start := range append(done, running) {
		key := logfile.AttemptOf(start).RequestId
		equal(t, "the key's action", summary(must(query.Of(l).Request("a", key))), idOf(start).String()+" OUTCOME_OK")
		wantError(t, l.Append(started("a", string(key))).Wait(), "twice")
	}
	check(t, l.Close())
	wantOK(t, verifyDir(t, dir))
}

func TestAnActionWhoseEndHasLeftIsNotShownAsRunning(t *testing.T) {
	l, start := open(t, t.TempDir()), started("a", "key")
	write(t, l, created("a"), start)
	must(l.Rotate())
	write(t, l, ended(start))
	check(t, os.Remove(must(l.Rotate())))
	info := query.Info(must(query.Of(l).Action(idOf(start))))
	equal(t, "by ID", []any{info.Outcome, info.Detail, info.EndedAt == nil}, []any{"unknown", "it ended in a sealed file that is not here", true})
	equal(t, "by its key", query.Outcome(must(query.Of(l).Request("a", []byte("key")))), gwv1.Outcome_OUTCOME_OK)
}

func TestSealedFilesVerifyAloneAndTogether(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	var paths []string
	var heads []audit.Checkpoint
	for _, record := range story() {
		write(t, l, record)
		heads, paths = append(heads, headOf(l)), append(paths, must(l.Rotate()))
	}
	check(t, l.Close())
	verifyWith := func(checkpoints []audit.Checkpoint, paths ...string) *verify.Report {
		return must(verify.Check(t.Context(), paths, verify.Options{Keys: keysOf(dir), Checkpoints: checkpoints}))
	}
	for _, path := range paths {
		wantOK(t, verifyWith(nil, path))
	}
	whole := wantOK(t, verifyDir(t, dir, heads...))
	equal(t, "counts", []uint64{whole.Runs, whole.Started, whole.CutOff, whole.AnchoredThrough}, []uint64{1, 2, 1, heads[7].Records})
	wantProblem(t, verifyWith(nil, paths[2], paths[0]), fmt.Sprintf("records 3 to %d are missing between", heads[1].Records))
	wantProblem(t, verifyWith(nil, paths[1], paths[1]), "both hold record 3")
	equal(t, "anchor", wantOK(t, verifyWith(heads[:3], paths[3])).AnchoredThrough, heads[2].Records)
	wantProblem(t, verifyWith(heads[:2], paths[3]), "every checkpoint is older")
}

// The key's holder could revive a run, or free its ID, by leaving it out when a file begins.
func TestWhatIsCarriedMustBeWhatWasLeft(t *testing.T) {
	for dropped := range 7 {
		dir := t.TempDir()
		l := open(t, dir)
		done, running := started("a", "done"), started("a", "running")
		write(t, l, append(story(), created("a"), locked(), done, ended(done), running, step(running, "push"), created("b"))...)
		must(l.Rotate())
		check(t, l.Close())
		stored, opened := storedRecords(t, current(dir)), must(logfile.Open(current(dir)))
		check(t, opened.Close())
		var kept []*gwv1.Record
		for i, data := range stored[1:] {
			if record := new(gwv1.Record); i != dropped {
				check(t, proto.Unmarshal(data, record))
				kept = append(kept, record)
			}
		}
		if err := audit.BuildFile(current(dir), signerOf(dir), must(audit.ParseCheckpoint(opened.Opened.PreviousCheckpoint)), l.PublicKey(), kept...); err != nil {
			wantError(t, err, "takes a step, but it is not running")
			continue
		}
		if dropped == len(stored)-1 {
			wantOK(t, verifyDir(t, dir))
		} else {
			wantProblem(t, verifyDir(t, dir), "not those that the file before ended with")
		}
	}
}

func TestFilesOfTwoForksDoNotJoin(t *testing.T) {
	a := stoppedLog(t, created("a"))
	b := copyDir(t, a)
	var sealed string
	for _, dir := range []string{a, b} {
		l := open(t, dir)
		write(t, l, refused("", gwv1.Reason_REASON_UNAUTHENTICATED))
		sealed = must(l.Rotate())
		check(t, l.Close())
	}
	wantProblem(t, must(verify.Check(t.Context(), []string{sealed, current(a)}, verify.Options{Keys: keysOf(a)})), "the log was forked")
}

func TestACrashBeforeTheRenameLeavesTheOldFile(t *testing.T) {
	for _, linked := range []bool{false, true} {
		dir := stoppedLog(t, story()...)
		edit(t, filepath.Join(dir, audit.NextFile), func(*bolt.Tx) error { return nil })
		if linked {
			check(t, os.Link(current(dir), filepath.Join(dir, fmt.Sprintf(logfile.SealedName, 1))))
		}
		wantOK(t, verifyDir(t, dir))
		l := open(t, dir)
		equal(t, "litter", len(logfile.Numbered(dir, logfile.SealedName)), 0)
		must(l.Rotate())
		check(t, l.Close())
		equal(t, "started", wantOK(t, verifyDir(t, dir)).Started, 2)
	}
}

func TestRotationNeverReplacesAFile(t *testing.T) {
	dir := t.TempDir()
	l, taken := open(t, dir), filepath.Join(dir, fmt.Sprintf(logfile.SealedName, 1))
	check(t, os.WriteFile(taken, []byte("evidence"), 0o600))
	_, err := l.Rotate()
	wantError(t, err, "goes on in its current file")
	write(t, l, story()...)
	equal(t, "the file", string(must(os.ReadFile(taken))), "evidence")
}
