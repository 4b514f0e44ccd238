package audit_test

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"
	"google.golang.org/protobuf/testing/protocmp"

	"gw/audit"
	"gw/audit/internal/logfile"
	"gw/audit/query"
	"gw/audit/verify"
	gwv1 "gw/proto/gw/v1"
)

const (
	epoch    = int64(1_800_000_000 * time.Second)
	deadline = epoch + int64(time.Hour)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func open(t testing.TB, dir string) *audit.Log {
	t.Helper()
	l, err := audit.Open(audit.Options{Dir: dir, Verify: verify.AtStart})
	check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func write(t testing.TB, l *audit.Log, records ...*gwv1.Record) {
	t.Helper()
	var commits []*audit.Commit
	for _, record := range records {
		commits = append(commits, l.Append(record))
	}
	for _, c := range commits {
		check(t, c.Wait())
	}
}

func tokenHash(runID string) []byte {
	sum := sha256.Sum256([]byte(runID))
	return sum[:]
}

func created(runID string) *gwv1.Record {
	return &gwv1.Record{Time: epoch, Event: &gwv1.Record_RunCreated{RunCreated: &gwv1.RunCreated{
		RunId: runID, TokenHash: tokenHash(runID), Profile: "default", Deadline: &gwv1.Deadline{Wall: deadline},
		Labels: map[string]string{"name": runID, "team": "core", "ticket": "7"},
	}}}
}

func extended(runID string, at int64) *gwv1.Record {
	return &gwv1.Record{Time: at, Event: &gwv1.Record_RunExtended{RunExtended: &gwv1.RunExtended{RunId: runID, Deadline: &gwv1.Deadline{Wall: 2 * deadline}}}}
}

func expired(runID string) *gwv1.Record {
	return &gwv1.Record{Time: epoch + 5, Event: &gwv1.Record_RunEnded{RunEnded: &gwv1.RunEnded{RunId: runID, Cause: gwv1.EndCause_END_CAUSE_EXPIRE, EndedAt: epoch + 5}}}
}

func attempt(runID, requestID string) *gwv1.Attempt {
	id := must(uuid.NewV7())
	return &gwv1.Attempt{
		ActionId: id[:], RunId: runID, RequestId: []byte(requestID), Channel: gwv1.Channel_CHANNEL_HTTP,
		Caller:  &gwv1.Caller{Door: gwv1.Door_DOOR_ACTION, Uid: new(uint32(1000)), Pid: 41234},
		Service: []byte("github"), Target: []byte("GET /repos/acme/widgets/issues/1234"), Rule: "github GET /repos/acme/**",
	}
}

func started(runID, requestID string) *gwv1.Record {
	return &gwv1.Record{Time: epoch + 1, Event: &gwv1.Record_ActionStarted{ActionStarted: &gwv1.ActionStarted{
		Attempt: attempt(runID, requestID), Secret: "github-token", SecretVersion: 1,
	}}}
}

func step(start *gwv1.Record, target string) *gwv1.Record {
	return &gwv1.Record{Time: epoch + 1, Event: &gwv1.Record_ActionStep{ActionStep: &gwv1.ActionStep{ActionId: logfile.AttemptOf(start).ActionId, Target: []byte(target)}}}
}

func ended(start *gwv1.Record) *gwv1.Record {
	return &gwv1.Record{Time: epoch + 2, Event: &gwv1.Record_ActionEnded{ActionEnded: &gwv1.ActionEnded{
		ActionId: logfile.AttemptOf(start).ActionId, Outcome: gwv1.Outcome_OUTCOME_OK, Effect: gwv1.Effect_EFFECT_POSSIBLE,
		Status: new(int32(200)), Attempts: 1, OutputSize: 1024, OutputDigest: make([]byte, sha256.Size),
	}}}
}

func refused(runID string, reason gwv1.Reason) *gwv1.Record {
	return &gwv1.Record{Time: epoch + 9, Event: &gwv1.Record_ActionRefused{ActionRefused: &gwv1.ActionRefused{Attempt: attempt(runID, ""), Reason: reason}}}
}

func counted(runID string, count uint64) *gwv1.Record {
	return &gwv1.Record{Time: epoch + 9, Event: &gwv1.Record_RefusalsCounted{RefusalsCounted: &gwv1.RefusalsCounted{
		RunId: runID, Reason: gwv1.Reason_REASON_DEADLINE_EXPIRED, Count: count,
	}}}
}

func locked() *gwv1.Record {
	return &gwv1.Record{Time: epoch + 9, Event: &gwv1.Record_LockdownChanged{LockdownChanged: &gwv1.LockdownChanged{Locked: true}}}
}

func idOf(first *gwv1.Record) uuid.UUID { return uuid.UUID(logfile.AttemptOf(first).ActionId) }

// story is records 2 to 9 of a log: a run acts, is expired with an action in flight, and tries again.
func story() []*gwv1.Record {
	first, second := started("run-1", "first"), started("run-1", "")
	cut := ended(second)
	cut.GetActionEnded().Outcome, cut.GetActionEnded().Reason = gwv1.Outcome_OUTCOME_CUT_OFF, gwv1.Reason_REASON_DEADLINE_EXPIRED
	return []*gwv1.Record{
		created("run-1"), first, ended(first), second, expired("run-1"), cut,
		refused("run-1", gwv1.Reason_REASON_DEADLINE_EXPIRED), counted("run-1", 4),
	}
}

// stoppedLog returns the folder of a closed log that holds these records.
func stoppedLog(t testing.TB, records ...*gwv1.Record) string {
	dir := t.TempDir()
	l := open(t, dir)
	write(t, l, records...)
	check(t, l.Close())
	return dir
}

func current(dir string) string { return filepath.Join(dir, audit.CurrentFile) }

func keysOf(dir string) []verify.Key {
	return []verify.Key{must(verify.ReadKey(filepath.Join(dir, audit.PublicKeyFile)))}
}

func verifyDir(t testing.TB, dir string, checkpoints ...audit.Checkpoint) *verify.Report {
	return must(verify.Check(t.Context(), query.Paths(dir, current(dir)), verify.Options{Keys: keysOf(dir), Checkpoints: checkpoints}))
}

func wantOK(t testing.TB, report *verify.Report) *verify.Report {
	t.Helper()
	if !report.OK {
		t.Fatalf("verification failed: %q", report.Problems)
	}
	return report
}

func wantProblem(t testing.TB, report *verify.Report, text string) {
	t.Helper()
	if report.OK || !strings.Contains(report.Problems[0], text) {
		t.Fatalf("got problems %q, want the first to have %q", report.Problems, text)
	}
}

func copyDir(t testing.TB, dir string) string {
	to := t.TempDir()
	check(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

func headOf(l *audit.Log) audit.Checkpoint {
	text, _ := l.Checkpoint()
	return must(audit.ParseCheckpoint(text))
}
