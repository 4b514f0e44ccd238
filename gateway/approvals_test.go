package gateway_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"gw/gateway/client"
	"gw/gateway/gwtest"
	gwv1 "gw/proto/gw/v1"
)

const askingProfile = openProfile + "ask = ['api POST /**']\n"

func TestTheApproverSeesAStreamedBodyWholeAndItIsSentAsSeen(t *testing.T) {
	body := strings.Repeat("0123456789", 50_000)
	f := newFixtureWith(t, gwtest.Options{Config: askingProfile}, func(_ http.ResponseWriter, r *http.Request) {
		if got, _ := io.ReadAll(r.Body); string(got) != "start "+body {
			t.Errorf("the upstream got %d bytes", len(got))
		}
	})
	done := background(func() error {
		_, err := f.run.Stream(t.Context(), execute(post("/x?y=z", "start ")), client.Streams{Input: strings.NewReader(body)})
		return err
	})
	approval := f.gw.Question()
	if string(approval.GetInput()) != "start "+body || approval.GetTarget() != "POST /x?y=z" || approval.GetMoreInput() || f.arrivals.Load() != 0 {
		t.Errorf("shown %q with %d bytes", approval.GetTarget(), len(approval.GetInput()))
	}
	_, err := f.run.Admin.DecideApproval(t.Context(), &gwv1.DecideApprovalRequest{ActionId: approval.GetActionId(), Approve: true})
	f.wantReason(err, gwv1.Reason_REASON_UNAUTHENTICATED)
	f.gw.Answer(approval, true)
	f.must(<-done)

	_, err = f.run.Stream(t.Context(), execute(post("/", "")), client.Streams{Input: io.LimitReader(endless{}, 4<<20)})
	f.wantReason(err, gwv1.Reason_REASON_INVALID_ACTION)
}

func TestASlowEventCommandDelaysNoAction(t *testing.T) {
	t.Parallel()
	f := newFixtureWith(t, gwtest.Options{Config: "on_event = ['sleep', '600']\ncheckpoint_every = '10ms'\n" + askingProfile}, nil)
	for range 8 {
		done := f.begin(doors["unary"], post("/", "x"))
		f.gw.Answer(f.gw.Question(), true)
		f.must(<-done)
	}
	f.eventually("checkpoints are printed as the log grows", func() bool {
		_, err := f.fetch(doors["unary"], get("/"))
		return err == nil && strings.Count(f.gw.Output(), "\n— ") > 2
	})
}

func TestAnActionThatWaitedWhenItsRunEndedIsNoLateAttempt(t *testing.T) {
	f := newFixtureWith(t, gwtest.Options{Config: askingProfile}, nil)
	done := f.begin(doors["unary"], post("/waiting", "x"))
	f.gw.Question()
	f.gw.Expire(f.run.ID)
	f.wantReason(<-done, expired)
	_, err := f.fetch(doors["unary"], get("/late"))
	f.wantReason(err, expired)
	f.gw.Stop()
	_, event, _ := strings.Cut(f.gw.Output(), "msg=late_attempt")
	event, _, _ = strings.Cut(event, "\n")
	f.wantText(event, "GET /late")
}
