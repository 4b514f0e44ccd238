package gateway_test

import (
	"context"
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
	"gw/gateway/internal/wire"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

const expired = gwv1.Reason_REASON_DEADLINE_EXPIRED

func TestAnEndedRunIsRefusedOnItsOpenConnectionBeforeAnyOtherCheck(t *testing.T) {
	everyDoor(t, func(t *testing.T, through door) {
		f := newFixture(t, nil)
		_, err := f.fetch(through, get("/"))
		f.must(err)
		f.gw.Expire(f.run.ID)
		for _, path := range []string{"/", "/private/x", "/a/../b"} {
			_, err = f.fetch(through, get(path))
			refusal, logged := f.wantReason(err, expired), f.last()
			if refusal.Sent || logged.GetOutcome() != "refused" || logged.GetReason() != "deadline_expired" || logged.GetActionId() != refusal.ActionID {
				t.Errorf("told %+v, logged %v", refusal, logged)
			}
		}
		if f.arrivals.Load() != 1 {
			t.Errorf("%d requests arrived", f.arrivals.Load())
		}
	})
}

func TestExpiryCutsADownloadSoThatTheCallerSeesAnError(t *testing.T) {
	everyDoor(t, func(t *testing.T, through door) {
		gone := make(chan struct{})
		f := newFixture(t, func(w http.ResponseWriter, r *http.Request) {
			defer close(gone)
			_, _ = io.WriteString(w, "data: first\n\n")
			w.(http.Flusher).Flush()
			hang(w, r)
		})
		done := f.begin(through, get("/"))
		f.eventually("the request arrives", func() bool { return f.arrivals.Load() == 1 })
		if ending := f.gw.Expire(f.run.ID); ending.GetCutOff() != 1 {
			t.Errorf("cut off %d", ending.GetCutOff())
		}
		if logged := f.last(); logged.GetOutcome() != "cut_off" || logged.GetReason() != "deadline_expired" || logged.GetEffect() != "possible" {
			t.Errorf("when expire returned, the log had %v", logged)
		}
		if <-gone; <-done == nil {
			t.Error("the cut body looked whole")
		}
	})
}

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

func TestACallerThatDoesNotReadIsCutOffAndHoldsNobodyUp(t *testing.T) {
	var sent atomic.Int64
	f := newFixture(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/flood" {
			_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
				sent.Add(int64(len(p)))
				return w.Write(p)
			}), endless{})
		}
	})
	stream, err := f.run.ExecuteStream(t.Context())
	f.must(err)
	f.must(stream.Send(&gwv1.ExecuteStreamRequest{Part: &gwv1.ExecuteStreamRequest_Start{Start: execute(get("/flood"))}}))
	f.eventually("the flood backs up", func() bool {
		before := sent.Load()
		time.Sleep(50 * time.Millisecond)
		return before > wire.StreamWindow && sent.Load() == before
	})
	_, err = f.gw.NewRun(nil).Execute(t.Context(), execute(get("/")))
	f.must(err)

	f.gw.Expire(f.run.ID)
	if logged := f.last(); logged.GetOutcome() != "cut_off" {
		t.Errorf("logged %v", logged)
	}
	for err == nil {
		_, err = stream.Recv()
	}
	f.wantReason(err, expired)
}

func TestACallerThatLeavesCutsItsActionOff(t *testing.T) {
	everyDoor(t, func(t *testing.T, through door) {
		f := newFixture(t, hang)
		ctx, leave := context.WithCancel(t.Context())
		done := background(func() error {
			_, err := through(ctx, f, get("/"), io.Discard)
			return err
		})
		f.eventually("the request arrives", func() bool { return f.arrivals.Load() == 1 })
		leave()
		if <-done == nil {
			t.Error("the call succeeded")
		}
		f.eventually("the cut is recorded", func() bool { return f.last().GetOutcome() == "cut_off" && f.last().GetReason() == "cancelled" })
	})
}

// The fixture verifies the log, which would show a start after an end.
func TestNothingArrivesOnceExpireHasReturned(t *testing.T) {
	f := newFixture(t, nil)
	for round := range 15 {
		run := f.gw.NewRun(nil)
		var callers sync.WaitGroup
		for range 64 {
			callers.Go(func() {
				var err error
				for err == nil {
					_, err = run.Execute(t.Context(), execute(post("/", "x")))
				}
				if gwv1.ReasonOf(err) != expired {
					t.Error(err)
				}
			})
		}
		from := f.arrivals.Load()
		f.eventually("actions flow", func() bool { return f.arrivals.Load() > from+int32(20*round) })
		atEnd := f.gw.Expire(run.ID).GetRuns()[0].GetCounts()
		callers.Wait()
		later := f.gw.Expire(run.ID).GetRuns()[0].GetCounts()
		if later.GetStarted() != atEnd.GetStarted() || atEnd.GetStarted() != atEnd.GetOk()+atEnd.GetCutOff() {
			t.Fatalf("when expire returned: %v; later: %v", atEnd, later)
		}
	}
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

func TestAReloadCutsOffWhatItNoLongerAllows(t *testing.T) {
	everyDoor(t, func(t *testing.T, through door) {
		release := make(chan struct{})
		f := newFixture(t, func(_ http.ResponseWriter, r *http.Request) {
			select {
			case <-release:
			case <-r.Context().Done():
			}
		})
		kept, dropped := f.begin(through, get("/kept")), f.begin(through, get("/dropped"))
		f.eventually("both arrive", func() bool { return f.arrivals.Load() == 2 })
		f.gw.WriteConfig("[profile.default]\nallow = ['api GET /kept']\n" + f.upstream.Service("api", "api-token"))
		reloaded, err := f.gw.Admin.Reload(t.Context(), &gwv1.ReloadRequest{})
		f.must(err)
		f.wantReason(<-dropped, gwv1.Reason_REASON_POLICY_DENIED)
		close(release)
		if err := <-kept; err != nil || reloaded.GetCutOff() != 1 {
			t.Errorf("the allowed one: %v; cut off %d", err, reloaded.GetCutOff())
		}
		_, err = f.fetch(through, get("/dropped"))
		f.wantReason(err, gwv1.Reason_REASON_POLICY_DENIED)
	})
}
