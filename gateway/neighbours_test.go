package gateway_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"gw/gateway/client"
	"gw/gateway/gwtest"
	"gw/gateway/internal/action"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

func TestAQuestionTooLargeToListIsRefused(t *testing.T) {
	f := newFixtureWith(t, gwtest.Options{Config: "approval_timeout = '1s'\n[profile.default]\nallow = ['api query /graphql']\nask = ['api mutation /graphql']\n"}, nil)
	var body bytes.Buffer
	zipped := gzip.NewWriter(&body)
	fmt.Fprintf(zipped, `{"query":"mutation{%s}"}`, strings.Repeat("a", 4<<20-100))
	f.must(zipped.Close())
	request := post("/graphql", body.String())
	request.Headers = []*gwv1.Header{{Name: "Content-Encoding", Value: "gzip"}}
	_, err := f.fetch(doors["unary"], request)
	f.wantReason(err, gwv1.Reason_REASON_INVALID_ACTION)
}

func TestNobodyIsAskedAboutAnActionThatTheBudgetWouldRefuse(t *testing.T) {
	f := newFixtureWith(t, gwtest.Options{Config: "approval_timeout = '1s'\n" + askingProfile + "max_actions = 1\n"}, nil)
	_, err := f.fetch(doors["unary"], get("/"))
	f.must(err)
	_, err = f.fetch(doors["unary"], post("/", "x"))
	f.wantReason(err, gwv1.Reason_REASON_BUDGET_EXHAUSTED)
}

func TestQuestionsCannotFillTheDisk(t *testing.T) {
	stopped := &runstate.Clock{Now: func() runstate.Instant { return runstate.Instant{Wall: 1e18} }}
	f := newFixtureWith(t, gwtest.Options{Config: "approval_timeout = '1s'\n" + askingProfile, Clock: stopped}, nil)
	refused := &action.Call{Identity: action.Identity{Caller: &gwv1.Caller{}, Token: f.run.Token}, Objection: action.Invalid("no")}
	var callers sync.WaitGroup
	for range runstate.RefusalAllowance {
		callers.Go(func() { _, _ = f.gw.Core.Path().Execute(t.Context(), refused) })
	}
	callers.Wait()
	_, err := f.fetch(doors["unary"], post("/", "x"))
	f.wantReason(err, gwv1.Reason_REASON_OVERLOADED)
}

func TestAWrongTokenIsRecordedWhateverItAsks(t *testing.T) {
	f := newFixture(t, nil)
	stranger, err := client.Dial(f.run.Env["GW_SOCKET"], runstate.NewToken())
	f.must(err)
	defer stranger.Close()
	_, err = stranger.GetAction(t.Context(), &gwv1.GetActionRequest{RequestId: "x"})
	f.wantReason(err, gwv1.Reason_REASON_UNAUTHENTICATED)
	_, err = stranger.DescribeRun(t.Context(), &gwv1.DescribeRunRequest{})
	f.wantReason(err, gwv1.Reason_REASON_UNAUTHENTICATED)
	if recorded := len(f.gw.Actions("")); recorded != 2 {
		t.Errorf("%d refusals recorded", recorded)
	}
}

func TestAnEndingOfManyRunsIsReportedWhole(t *testing.T) {
	f := newFixture(t, nil)
	labels := map[string]string{}
	for i := range 32 {
		labels[strconv.Itoa(i)] = strings.Repeat("a", 500)
	}
	var creators sync.WaitGroup
	for range 300 {
		creators.Go(func() {
			if _, err := f.gw.Admin.CreateRun(t.Context(), &gwv1.CreateRunRequest{Labels: labels}); err != nil {
				t.Error(err)
			}
		})
	}
	creators.Wait()
	if locked, err := f.gw.Admin.Lockdown(t.Context(), &gwv1.LockdownRequest{}); len(locked.GetEnding().GetRuns()) != 301 {
		t.Error(err)
	}
}
