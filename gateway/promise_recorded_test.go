package gateway_test

import (
	"net/http"
	"testing"

	"google.golang.org/grpc/codes"

	gwv1 "gw/proto/gw/v1"
)

func TestAStoppingDaemonLetsActionsFinishThenCutsTheRestOff(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	f := newFixture(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/quick":
			<-release
		case "/slow":
			hang(w, r)
		}
	})
	quick, slow := f.begin(doors["unary"], get("/quick")), f.begin(doors["stream"], get("/slow"))
	f.eventually("both arrive", func() bool { return f.arrivals.Load() == 2 })
	stopped := background(func() error {
		f.gw.Stop()
		return nil
	})
	f.eventually("new actions are refused", func() bool {
		_, err := f.fetch(doors["unary"], get("/"))
		return gwv1.ReasonOf(err) == gwv1.Reason_REASON_SHUTTING_DOWN
	})
	close(release)
	f.must(<-quick)
	if failure := f.wantReason(<-slow, gwv1.Reason_REASON_SHUTTING_DOWN); failure.Code() == codes.Unavailable {
		t.Error("a client would retry an action that was sent")
	}
	f.must(<-stopped)
	f.gw.Restart()
	for _, logged := range f.gw.Actions(f.run.ID) {
		if logged.GetEnd().GetActionEnded().GetOutcome() == gwv1.Outcome_OUTCOME_UNKNOWN {
			t.Errorf("not recorded before the stop: %v", logged)
		}
	}
}
