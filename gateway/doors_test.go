package gateway_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"gw/audit/audittest"
	"gw/audit/query"
	"gw/gateway/client"
	"gw/gateway/gwtest"
	gwv1 "gw/proto/gw/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const secret = "s3cr3t/Zq8+Lw2=Xv9&Kp4<Tn7>Hd5"

// door sends an HTTP action of service api as the run, and writes the reply's body to out as it comes.
// A refusal, a failure or a cut is a *gwv1.Error.
type door func(ctx context.Context, f *fixture, request *gwv1.HttpRequest, out io.Writer) (*gwv1.HttpResponse, error)

// doors are what the promises are tested through. A test file may add one from init.
var doors = map[string]door{
	"unary": func(ctx context.Context, f *fixture, request *gwv1.HttpRequest, out io.Writer) (*gwv1.HttpResponse, error) {
		response, err := f.run.Execute(ctx, execute(request))
		if err == nil {
			_, err = out.Write(response.GetHttp().GetBody())
		}
		return response.GetHttp(), err
	},
	"stream": func(ctx context.Context, f *fixture, request *gwv1.HttpRequest, out io.Writer) (head *gwv1.HttpResponse, err error) {
		end, err := f.run.Stream(ctx, execute(request), client.Streams{Output: out, Head: func(got *gwv1.HttpResponse) error {
			head = got
			return nil
		}})
		if err == nil {
			head.Trailers = end.GetHttp().GetTrailers()
		}
		return head, err
	},
}

func everyDoor(t *testing.T, test func(*testing.T, door)) {
	for name, through := range doors {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, through)
		})
	}
}

// fixture is a gateway with one service, api, and one run that may do anything but touch /private.
type fixture struct {
	*testing.T
	gw       *gwtest.Gateway
	upstream *gwtest.Upstream
	run      *gwtest.Run
	// arrivals counts the requests that reached the upstream.
	arrivals atomic.Int32
}

const openProfile = "[profile.default]\nallow = ['api']\ndeny = ['api * /private/**']\n"

func newFixture(t *testing.T, handler http.HandlerFunc) *fixture {
	return newFixtureWith(t, gwtest.Options{Config: openProfile}, handler)
}

func newFixtureWith(t *testing.T, options gwtest.Options, handler http.HandlerFunc) *fixture {
	f := &fixture{T: t}
	f.upstream = gwtest.NewUpstream(t, true, func(w http.ResponseWriter, r *http.Request) {
		f.arrivals.Add(1)
		if handler != nil {
			handler(w, r)
		}
	})
	options.Config += f.upstream.Service("api", "api-token")
	options.Secrets = map[string]string{"api-token": secret}
	f.gw = gwtest.Start(t, options)
	// Whatever a test does, the log must verify.
	t.Cleanup(func() {
		f.gw.Stop()
		audittest.Verify(t, string(f.gw.Home))
	})
	f.run = f.gw.NewRun(nil)
	return f
}

func get(path string) *gwv1.HttpRequest {
	return &gwv1.HttpRequest{Service: "api", Method: "GET", Path: path}
}

func post(path, body string) *gwv1.HttpRequest {
	return &gwv1.HttpRequest{Service: "api", Method: "POST", Path: path, Body: []byte(body)}
}

func execute(request *gwv1.HttpRequest) *gwv1.ExecuteRequest {
	return &gwv1.ExecuteRequest{Action: &gwv1.Action{Kind: &gwv1.Action_Http{Http: request}}}
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// fetch returns a reply's body.
func (f *fixture) fetch(through door, request *gwv1.HttpRequest) (string, error) {
	var body bytes.Buffer
	_, err := through(f.Context(), f, request, &body)
	return body.String(), err
}

func (f *fixture) wantReason(err error, reason gwv1.Reason) gwv1.Error {
	f.Helper()
	failure, ok := errors.AsType[*gwv1.Error](err)
	if !ok || failure.Reason != reason {
		f.Fatalf("got %v, want %s", err, gwv1.Word(reason))
	}
	return *failure
}

// last is the run's latest action in the log.
func (f *fixture) last() *gwv1.ActionInfo {
	f.Helper()
	actions := f.gw.Actions(f.run.ID)
	if len(actions) == 0 {
		f.Fatal("the log has no action")
	}
	return query.Info(actions[len(actions)-1])
}

func (f *fixture) eventually(what string, done func() bool) {
	f.Helper()
	for start := time.Now(); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			f.Fatalf("never happened: %s", what)
		}
	}
}

func (f *fixture) status() *gwv1.GetStatusResponse {
	f.Helper()
	status, err := f.gw.Admin.GetStatus(f.Context(), &gwv1.GetStatusRequest{})
	f.must(err)
	return status
}

// background runs a call, and gives its error when it is asked for.
func background(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

func (f *fixture) begin(through door, request *gwv1.HttpRequest) <-chan error {
	return background(func() error {
		_, err := f.fetch(through, request)
		return err
	})
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// endless is input or output without end.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }
