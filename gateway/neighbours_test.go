package gateway_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"gw/channels"
	"gw/gateway/client"
	"gw/gateway/gwtest"
	"gw/gateway/internal/action"
	"gw/gateway/internal/door/connections"
	"gw/gateway/internal/protocol/httpadapter"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

func TestARunThatHoldsAllItsProxyConnectionsLocksNoOtherOut(t *testing.T) {
	f := newFixture(t, nil)
	proxy, origin := f.status().GetProxy(), strings.TrimPrefix(f.upstream.URL, "https://")
	for range connections.Max {
		conn, err := net.Dial("tcp", proxy)
		f.must(err)
		defer conn.Close()
		f.must(conn.(*net.TCPConn).SetLinger(0)) // Or their ports stay taken for a minute.
		fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: gw\r\nProxy-Authorization: Bearer %s\r\n\r\n", f.run.Token)
		if line, err := bufio.NewReaderSize(conn, 64).ReadString('\n'); !strings.Contains(line, " 400 ") {
			t.Fatal(line, err)
		}
	}
	if _, status := f.connect(origin, f.run.Token); status != http.StatusTooManyRequests {
		t.Errorf("past the limit: %d", status)
	}
	f.run = f.gw.NewRun(nil)
	_, err := f.fetch(doors["proxy"], get("/"))
	f.must(err)
}

func TestARunHoldsOnlySoMuchInMemory(t *testing.T) {
	f := newFixture(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.CopyN(w, endless{}, 2<<20) })
	// Calls that stall in their door, and hold all but 1 MiB of what the run may.
	ctx, release := context.WithCancel(t.Context())
	var opened, over sync.WaitGroup
	defer over.Wait()
	defer release()
	stalled := post("/", strings.Repeat("a", 1<<20))
	for range runstate.MaxHeldPerRun>>20 - 1 {
		opened.Add(1)
		over.Go(func() {
			_, _ = f.gw.Core.Path().Execute(ctx, &action.Call{
				Identity: action.Identity{Caller: &gwv1.Caller{}, Token: f.run.Token}, Operation: httpadapter.Operation{Request: stalled}, Input: stalled.GetBody(),
				Open: func(ctx context.Context) channels.Streams {
					opened.Done()
					<-ctx.Done()
					return channels.Streams{}
				},
			})
		})
	}
	opened.Wait()
	large := post("/", strings.Repeat("a", 2<<20))
	_, err := f.fetch(doors["unary"], large)
	f.wantReason(err, gwv1.Reason_REASON_OVERLOADED)
	_, err = f.fetch(doors["unary"], get("/"))
	f.wantReason(err, gwv1.Reason_REASON_RESPONSE_TOO_LARGE)
	_, err = f.fetch(doors["stream"], get("/"))
	f.must(err)
	_, err = f.gw.NewRun(nil).Execute(t.Context(), execute(large))
	f.must(err)
	release()
	over.Wait()
	_, err = f.fetch(doors["unary"], large)
	f.must(err)
}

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
