package gateway_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"gw/gateway/gwtest"
	"gw/gateway/gwtest/doortest"
	gwv1 "gw/proto/gw/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const secret = "s3cr3t/Zq8+Lw2=Xv9&Kp4<Tn7>Hd5"

// door sends an HTTP action of service api as the run, and writes the reply's body to out as it comes.
// A refusal, a failure or a cut is a *gwv1.Error.
type door func(ctx context.Context, f *fixture, request *gwv1.HttpRequest, out io.Writer) (*gwv1.HttpResponse, error)

// doors are for what is particular to HTTP. The promises' own suite is cmd/gw/internal/promises.
var doors = map[string]door{
	"unary": func(ctx context.Context, f *fixture, request *gwv1.HttpRequest, out io.Writer) (*gwv1.HttpResponse, error) {
		response, err := doortest.Execute(ctx, f.run.Client, execute(request), out)
		return response.GetHttp(), err
	},
	"stream": func(ctx context.Context, f *fixture, request *gwv1.HttpRequest, out io.Writer) (*gwv1.HttpResponse, error) {
		response, err := doortest.Stream(ctx, f.run.Client, execute(request), out)
		return response.GetHttp(), err
	},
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
	f.gw = doortest.Start(t, options)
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
	return doortest.WantReason(f.T, err, reason)
}

// last is the run's latest action in the log.
func (f *fixture) last() *gwv1.ActionInfo {
	f.Helper()
	return doortest.Last(f.T, f.gw, f.run.ID)
}

func (f *fixture) eventually(what string, done func() bool) {
	f.Helper()
	gwtest.Eventually(f.T, what, done)
}

func (f *fixture) status() *gwv1.GetStatusResponse {
	f.Helper()
	status, err := f.gw.Admin.GetStatus(f.Context(), &gwv1.GetStatusRequest{})
	f.must(err)
	return status
}

func (f *fixture) begin(through door, request *gwv1.HttpRequest) <-chan error {
	return background(func() error {
		_, err := f.fetch(through, request)
		return err
	})
}

var background, hang = doortest.Background, doortest.Hang

type (
	endless    = doortest.Endless
	writerFunc = doortest.WriterFunc
)
