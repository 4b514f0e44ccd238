package doortest

import (
	"errors"
	"net/http"
	"regexp"
	"runtime"
	"sync/atomic"
	"testing"

	"gw/audit/audittest"
	"gw/audit/query"
	"gw/gateway/gwtest"
	gwv1 "gw/proto/gw/v1"
)

// Start is gwtest.Start for a gateway whose log must verify afterwards, whatever the test does.
func Start(t testing.TB, options gwtest.Options) *gwtest.Gateway {
	t.Helper()
	gw := gwtest.Start(t, options)
	t.Cleanup(func() {
		gw.Stop()
		audittest.Verify(t, string(gw.Home))
	})
	return gw
}

// WantReason ends the test unless err has the reason.
func WantReason(t testing.TB, err error, reason gwv1.Reason) gwv1.Error {
	t.Helper()
	failure, ok := errors.AsType[*gwv1.Error](err)
	if !ok || failure.Reason != reason {
		t.Fatalf("got %v, want %s", err, gwv1.Word(reason))
	}
	return *failure
}

// Last is a run's latest action in the log.
func Last(t testing.TB, gw *gwtest.Gateway, runID string) *gwv1.ActionInfo {
	t.Helper()
	actions := gw.Actions(runID)
	if len(actions) == 0 {
		t.Fatal("the log has no action")
	}
	return query.Info(actions[len(actions)-1])
}

// Background starts a call, and returns where its error will arrive.
func Background(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

// Hang answers nothing until the request is given up.
func Hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// Endless is input or output without end.
type Endless struct{}

func (Endless) Read(p []byte) (int, error) { return len(p), nil }

// WriterFunc is a function as an io.Writer.
type WriterFunc func([]byte) (int, error)

func (w WriterFunc) Write(p []byte) (int, error) { return w(p) }

// blockedWrite matches the stack of a goroutine that waits inside the path's write to a caller.
var blockedWrite = regexp.MustCompile(`(?m)^goroutine \d+ \[(?:select|IO wait|chan send).*\n(?:.+\n)*?gw/gateway/internal/action\.\S+\.Write\(`)

// AwaitBlockedWrite returns once an action is stuck writing to its caller. sent counts what its server has
// written. A write that is only slow does not count: it must wait, with the server, from before a whole
// action of another caller until after it. This sees every gateway in the process, so the test must not be parallel.
func AwaitBlockedWrite(t testing.TB, sent *atomic.Int64, otherAction func()) {
	t.Helper()
	stacks := make([]byte, 4<<20)
	blocked := func() bool { return blockedWrite.Match(stacks[:runtime.Stack(stacks, true)]) }
	gwtest.Eventually(t, "the write to the caller blocks", func() bool {
		before := sent.Load()
		if !blocked() {
			return false
		}
		otherAction()
		return blocked() && sent.Load() == before
	})
}
