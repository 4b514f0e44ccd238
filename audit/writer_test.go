package audit_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/uuid"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"gw/audit"
	"gw/audit/internal/logfile"
	"gw/audit/internal/store"
	"gw/audit/query"
	"gw/audit/verify"
	gwv1 "gw/proto/gw/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// child runs the current test in a process of its own, where childDir is set.
func child(t *testing.T, dir string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$")
	command.Env = append(os.Environ(), "AUDIT_TEST_CHILD="+dir)
	return command
}

var childDir = os.Getenv("AUDIT_TEST_CHILD")

func unavailable(t *testing.T, err error) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(err)
	}
	t.Skip(err)
}

func awaitRecovery(l *audit.Log) { await(func() bool { return l.Err() == nil }) }

func TestOneProcessWritesAndNobodyWaits(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	_, openErr := audit.Open(audit.Options{Dir: dir, Verify: verify.AtStart})
	_, readErr := query.OpenFiles([]string{current(dir)})
	_, verifyErr := verify.Check(t.Context(), []string{current(dir)}, verify.Options{})
	for _, err := range []error{openErr, readErr, verifyErr} {
		if !errors.Is(err, audit.ErrInUse) {
			t.Errorf("got %v, want ErrInUse", err)
		}
	}
	queued := l.Append(created("a"))
	check(t, errors.Join(l.Close(), queued.Wait()))
	if err := l.Append(created("b")).Wait(); !errors.Is(err, audit.ErrClosed) {
		t.Errorf("got %v, want ErrClosed", err)
	}
	equal(t, "the key's mode", must(os.Stat(filepath.Join(dir, audit.PrivateKeyFile))).Mode().Perm(), 0o600)
}

func TestAForkedChildKeepsNoLock(t *testing.T) {
	dir := t.TempDir()
	inherit := func(file *os.File) {
		fd := must(unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0))
		t.Cleanup(func() { _ = unix.Close(fd) })
	}
	l := open(t, dir)
	inherit(l.Lock())
	check(t, l.Close())
	files := must(query.OpenFiles([]string{current(dir)}))
	check(t, errors.Join(files.Close(), open(t, dir).Close()))
}

func TestOddBytesAreRecorded(t *testing.T) {
	l := open(t, t.TempDir())
	record := refused("\xff"+strings.Repeat("x", 40_000), gwv1.Reason_REASON_UNKNOWN_RUN)
	logfile.AttemptOf(record).Target = []byte("GET /\xfe")
	write(t, l, record)
	must(l.Rotate())
	action := must(query.Of(l).Action(idOf(record)))
	must(proto.Marshal(action))
	equal(t, "target", query.Info(action).Target, "GET /\uFFFD")
}

func TestKilledUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	if childDir != "" {
		l := must(audit.Open(audit.Options{Dir: childDir, RotateAt: 100 << 10}))
		runID := uuid.NewString()
		write(t, l, created(runID))
		var callers sync.WaitGroup
		for range 64 {
			callers.Go(func() {
				for {
					start := started(runID, uuid.NewString())
					write(t, l, start)
					fmt.Println("started", idOf(start))
					write(t, l, ended(start))
					fmt.Println("ok", idOf(start))
				}
			})
		}
		callers.Wait()
	}
	dir, seen := t.TempDir(), map[string]string{}
	for round := range 6 {
		command := child(t, dir)
		lines := bufio.NewScanner(must(command.StdoutPipe()))
		check(t, command.Start())
		for count := 0; lines.Scan(); count++ {
			state, id, _ := strings.Cut(lines.Text(), " ")
			if seen[id] = state; count == 50+round*173 {
				check(t, command.Process.Kill())
			}
		}
		wantError(t, command.Wait(), "killed")
		wantOK(t, verifyDir(t, dir))
	}
	l := open(t, dir)
	check(t, query.Of(l).Actions(t.Context(), nil, func(action *gwv1.LoggedAction) error {
		info := query.Info(action)
		if info.Outcome != "ok" && (seen[info.ActionId] == "ok" || info.Outcome != "unknown" || info.Effect != "possible") {
			t.Errorf("the caller saw %q, and the log has %v", seen[info.ActionId], info)
		}
		delete(seen, info.ActionId)
		return nil
	}))
	equal(t, "actions missing from the log", len(seen), 0)
	if len(logfile.Numbered(dir, logfile.SealedName)) == 0 {
		t.Error("the log never rotated")
	}
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	if childDir == "" {
		command := child(t, t.TempDir())
		command.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		output, err := command.CombinedOutput()
		if err != nil && (command.Process == nil || bytes.Contains(output, []byte("no tmpfs"))) {
			unavailable(t, fmt.Errorf("no mount namespace: %w: %s", err, output))
		}
		if err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	if err := unix.Mount("tmpfs", childDir, "tmpfs", 0, "size=12m"); err != nil {
		t.Fatal("no tmpfs:", err)
	}
	l, filler := open(t, childDir), filepath.Join(childDir, "filler")
	var runs, endings []*gwv1.Record
	for i := range 1000 {
		id := fmt.Sprint("run-", i)
		start := started(id, "key")
		end := ended(start)
		end.GetActionEnded().Detail = make([]byte, 1000)
		runs, endings = append(runs, created(id), start), append(endings, expired(id), end)
	}
	write(t, l, append(runs, created("last"), started("last", ""))...)
	fill := func() { wantError(t, os.WriteFile(filler, make([]byte, 12<<20), 0o600), "no space left") }
	fill()
	for l.Append(refused("", gwv1.Reason_REASON_UNAUTHENTICATED)).Wait() == nil {
		continue
	}
	dropped := started("last", "dropped")
	for _, err := range []error{l.Append(dropped).Wait(), l.Append(created("new")).Wait(), l.Err()} {
		wantError(t, err, "no space left")
	}
	_, err := l.Rotate()
	wantError(t, err, "no space left")
	// Counts that never stop coming must not take the endings' room.
	tallies := uint64(1)
	for ; l.Append(counted("last", 1)).Wait() == nil; tallies++ {
		continue
	}
	write(t, l, endings...)
	check(t, os.Remove(filler))
	awaitRecovery(l)
	equal(t, "counted refusals", must(l.Run("last")).Counts.Refused, tallies)

	fill()
	for l.Append(refused("", gwv1.Reason_REASON_UNAUTHENTICATED)).Wait() == nil {
		continue
	}
	check(t, l.Close())
	l = open(t, childDir)
	write(t, l, expired("last"), locked())
	check(t, l.Close())
	l = open(t, childDir)
	check(t, query.Of(l).Runs(true, func(r *gwv1.RunState) error { return fmt.Errorf("%s is still active", r.Created.RunId) }))
	equal(t, "the dropped start", must(query.Of(l).Action(idOf(dropped))), nil)
	check(t, os.Remove(filler))
	awaitRecovery(l)
	write(t, l, created("new"))
	check(t, l.Close())
	equal(t, "unknown", wantOK(t, verifyDir(t, childDir)).Unknown, 1)
}

// descriptorOf finds the descriptor that this process has open for a file.
func descriptorOf(t *testing.T, path string) int {
	for _, entry := range must(os.ReadDir("/proc/self/fd")) {
		if store.SameFile("/proc/self/fd/"+entry.Name(), path) {
			return must(strconv.Atoi(entry.Name()))
		}
	}
	t.Fatalf("%s is not open", path)
	return -1
}

func TestEndingsOutliveAFailedCommit(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	running := started("a", "")
	write(t, l, created("a"), running)
	fd := descriptorOf(t, current(dir))
	writable, readOnly := must(unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)), must(os.Open(current(dir)))
	defer readOnly.Close()
	check(t, unix.Dup3(int(readOnly.Fd()), fd, unix.O_CLOEXEC))
	for _, record := range []*gwv1.Record{started("a", "dropped"), created("b"), expired("a"), counted("a", 2), ended(running), counted("a", 3), locked()} {
		wantError(t, l.Append(record).Wait(), "cannot be written")
	}
	wantError(t, l.Err(), "cannot be written")
	equal(t, "the ending, before it is durable", must(l.Run("a")).Ended, nil)
	check(t, errors.Join(unix.Dup3(writable, fd, unix.O_CLOEXEC), unix.Close(writable)))
	awaitRecovery(l)
	equal(t, "counts", must(l.Run("a")).Counts, &gwv1.RunCounts{Started: 1, Ok: 1, Refused: 5, RefusedAfterEnd: 5})
	if must(l.Run("a")).Ended == nil || !l.Lockdown().GetLocked() || must(l.Run("b")) != nil || must(query.Of(l).Request("a", []byte("dropped"))) != nil {
		t.Error("an ending was lost, or a dropped record appeared")
	}
	check(t, l.Close())
	wantOK(t, verifyDir(t, dir))
}

// A commit syncs twice. If the second sync fails, bbolt shows the commit though it may not be on disk.
func TestAFailedLastSyncStopsTheLog(t *testing.T) {
	t.Parallel()
	if childDir != "" {
		l := open(t, childDir)
		for i := 0; l.Append(created(fmt.Sprint("run-", i))).Wait() == nil; i++ {
			continue
		}
		fmt.Println("result:", l.Err())
		fmt.Println("later:", l.Append(locked()).Wait(), l.Close() != nil)
		return
	}
	strace, err := exec.LookPath("strace")
	if err != nil {
		unavailable(t, err)
	}
	// strace counts for each thread, so it may take another try for the failure to hit a second sync.
	for range 20 {
		dir := stoppedLog(t)
		command := child(t, dir)
		command.Path, command.Args = strace, append([]string{strace, "-f", "-o", os.DevNull, "-e", "trace=fdatasync", "-e", "inject=fdatasync:error=EIO:when=2"}, command.Args...)
		output, _ := command.CombinedOutput()
		if !bytes.Contains(output, []byte("result:")) {
			unavailable(t, fmt.Errorf("strace cannot trace: %s", output))
		}
		if wantOK(t, verifyDir(t, dir)); bytes.Count(output, []byte(audit.ErrUnsure.Error())) == 2 {
			return
		}
	}
	t.Error("the log never stopped")
}
