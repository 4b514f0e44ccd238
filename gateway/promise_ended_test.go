package gateway_test

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"gw/gateway/client"
	"gw/gateway/gwtest"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

const expired = gwv1.Reason_REASON_DEADLINE_EXPIRED

// Each stage at which an action can be blocked, a quarter of a thousand at a time.
func TestExpiryCutsAThousandActionsWhereverTheyAre(t *testing.T) {
	const each = 250
	for _, byClock := range []bool{false, true} {
		clock, skew := skewedClock(t)
		f := newFixtureWith(t, gwtest.Options{Config: openProfile, Clock: clock}, func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/backoff":
				w.Header().Set("Retry-After", "10")
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			case "/download":
				_, _ = w.Write(make([]byte, 1000))
				w.(http.Flusher).Flush()
			}
			hang(w, r)
		})
		silent, never := io.Pipe()
		var callers sync.WaitGroup
		for round := range int32(each) {
			// A few handshakes at a time: Go's HTTP/2 server drops a connection that is silent for two seconds.
			if round%10 == 0 {
				f.eventually("the earlier ones arrive", func() bool { return f.arrivals.Load() >= 4*round })
			}
			for request, input := range map[*gwv1.HttpRequest]io.Reader{get("/wait"): nil, get("/backoff"): nil, get("/download"): nil, post("/upload", "a start"): silent} {
				callers.Go(func() {
					streams := client.Streams{Input: input}
					if input != nil {
						streams.InputSize = new(int64(1 << 20))
					}
					if _, err := f.run.Stream(t.Context(), execute(request), streams); gwv1.ReasonOf(err) != expired {
						t.Errorf("%s: %v", request.GetPath(), err)
					}
				})
			}
		}
		f.eventually("all are admitted", func() bool { return len(f.gw.Actions(f.run.ID)) == 4*each })
		if byClock {
			skew.Store(int64(2 * time.Hour))
		} else {
			f.gw.Expire(f.run.ID)
		}
		callers.Wait()
		never.Close()
		shown, err := f.gw.Admin.GetRun(t.Context(), &gwv1.GetRunRequest{RunId: f.run.ID})
		f.must(err)
		if counts := shown.GetRun().GetCounts(); counts.GetCutOff() != 4*each {
			t.Errorf("counts: %v", counts)
		}
	}
}

func skewedClock(t *testing.T) (*runstate.Clock, *atomic.Int64) {
	clock, err := runstate.SystemClock()
	if err != nil {
		t.Fatal(err)
	}
	system, skew := clock.Now, new(atomic.Int64)
	clock.Now = func() runstate.Instant {
		now := system()
		now.Wall += skew.Load()
		return now
	}
	return &clock, skew
}

func TestATokenCannotCreateOrExtendARun(t *testing.T) {
	f := newFixture(t, nil)
	_, err := f.run.Admin.CreateRun(t.Context(), &gwv1.CreateRunRequest{})
	f.wantReason(err, gwv1.Reason_REASON_UNAUTHENTICATED)
	_, err = f.run.Admin.ExtendRun(t.Context(), &gwv1.ExtendRunRequest{RunId: f.run.ID, Ttl: durationpb.New(9 * time.Hour)})
	f.wantReason(err, gwv1.Reason_REASON_UNAUTHENTICATED)

	// On the action socket a run's ID is only a name.
	stranger, err := client.Dial(f.run.Env["GW_SOCKET"], "")
	f.must(err)
	defer stranger.Close()
	request := execute(get("/"))
	request.RunId = f.run.ID
	if _, err = stranger.Execute(t.Context(), request); status.Code(err) != codes.Unauthenticated {
		t.Errorf("without a token: %v", err)
	}
	if _, err = f.gw.NewRun(nil).Execute(t.Context(), request); status.Code(err) != codes.PermissionDenied {
		t.Errorf("with another run's token: %v", err)
	}
	if len(f.gw.Actions("")) != 4 || f.arrivals.Load() != 0 {
		t.Errorf("%d refusals were recorded, and %d requests sent", len(f.gw.Actions("")), f.arrivals.Load())
	}
}
