package gateway_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"google.golang.org/grpc/metadata"

	"gw/gateway"
	"gw/gateway/client"
	"gw/gateway/gwtest"
	"gw/gateway/home"
	gwv1 "gw/proto/gw/v1"
)

func TestASecretIsRedactedFromEveryFieldThatCanHoldOne(t *testing.T) {
	// It fits in a run's ID, a traceparent and a GraphQL name. No service uses it.
	const value = "c0ffee5ec2e7a1b2c3d4e5f60718293a"
	file, events := filepath.Join(t.TempDir(), "value"), filepath.Join(t.TempDir(), "events")
	if err := os.WriteFile(file, []byte(value), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("INHERITED", value)
	f := newFixtureWith(t, gwtest.Options{Config: fmt.Sprintf(`on_event = ['sh', '-c', '(env; cat) >>%s'] # %s
[secret.spare]
file = %q
[profile.default]
allow = ['api push /r refs/heads/**']
ask = ['api mutation /graphql']
`, events, value, file)}, nil)
	var shown strings.Builder
	show := func(reply any, err error) { fmt.Fprintln(&shown, reply, err) }

	ctx := metadata.AppendToOutgoingContext(t.Context(), "traceparent", "00-"+value+"-0123456789abcdef-01")
	show(f.gw.Execute(ctx, &gwv1.ExecuteRequest{RunId: value}))
	show(f.gw.Admin.GetRun(ctx, &gwv1.GetRunRequest{RunId: value}))
	show(f.gw.Admin.CreateRun(ctx, &gwv1.CreateRunRequest{RunId: value}))
	show(f.gw.Admin.DecideApproval(ctx, &gwv1.DecideApprovalRequest{ActionId: value}))
	show(f.fetch(doors["proxy"], get("/"+value)))
	show(f.fetch(doors["unary"], get("/"+strings.Repeat("a", 1000)+value))) // The log's limit falls inside it.
	show(f.fetch(doors["unary"], get("/../?key=a-query-value")))
	command := fmt.Sprintf("%040d %040d refs/heads/%s\x00", 0, 1, value)
	_, err := f.fetch(doors["unary"], post("/r/git-receive-pack", fmt.Sprintf("%04x%s0000", len(command)+4, command)))
	f.must(err)
	request := post("/graphql", `{"query":"mutation{`+value+`}"}`)
	request.Headers = []*gwv1.Header{{Name: "X-Note", Value: value}}
	request.Path += "?note=" + value
	done := f.begin(doors["unary"], request)
	show(f.gw.Question(), nil)
	f.gw.Core.Logger().Info(value)
	_, err = f.gw.Admin.ExpireRuns(ctx, &gwv1.ExpireRunsRequest{All: true, Reason: value})
	f.must(err)
	f.wantReason(<-done, expired)
	f.gw.Stop()

	log, err := os.ReadFile(f.gw.Home.Path("audit.db"))
	f.must(err)
	told, err := os.ReadFile(events)
	f.must(err)
	for where, text := range map[string]string{"a reply": shown.String(), "the log": string(log), "on_event": string(told), "the output": f.gw.Output()} {
		if at := strings.Index(text, value[:12]); at >= 0 {
			t.Errorf("%s holds the secret: %q", where, text[max(at-80, 0):at+12])
		}
	}
	if strings.Contains(string(log), "a-query-value") {
		t.Error("the log holds the query of a malformed path")
	}
}

func TestAnUploadThatBreaksDoesNotLookWhole(t *testing.T) {
	read := make(chan error, 1)
	f := newFixture(t, func(_ http.ResponseWriter, r *http.Request) {
		_, err := io.ReadAll(r.Body)
		read <- err
	})
	half, writer := io.Pipe()
	done := background(func() error {
		input := io.MultiReader(strings.NewReader("half"), half, iotest.ErrReader(errors.New("the disk failed")))
		_, err := f.run.Stream(t.Context(), execute(post("/", "")), client.Streams{Input: input})
		return err
	})
	f.eventually("it arrives", func() bool { return f.arrivals.Load() == 1 })
	writer.Close()
	if <-done == nil || <-read == nil {
		t.Error("half an upload passed for a whole one")
	}
}

func TestACutIsNoCleanEndWhereOnlyTheCloseEndsABody(t *testing.T) {
	far := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Transfer-Encoding", "identity")
		fmt.Fprintln(w, "a start")
		w.(http.Flusher).Flush()
		hang(w, r)
	}))
	defer far.Close()
	for name, config := range map[string]string{
		"a service": "[http.plain]\nurl = '" + far.URL + "'\nauth = 'none'\n[profile.default]\nallow = ['plain']\n",
		"a tunnel":  "[profile.default]\ntunnel = ['" + far.Listener.Addr().String() + "']\n",
	} {
		for _, version := range []string{"1.0", "1.1"} {
			f := newFixtureWith(t, gwtest.Options{Config: config}, nil)
			conn, err := net.Dial("tcp", f.status().GetProxy())
			f.must(err)
			defer conn.Close()
			fmt.Fprintf(conn, "GET %s/ HTTP/%s\r\nHost: %s\r\nProxy-Authorization: Bearer %s\r\n\r\n", far.URL, version, far.Listener.Addr(), f.run.Token)
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			f.must(err)
			defer response.Body.Close()
			f.gw.Expire(f.run.ID)
			if _, err := io.ReadAll(response.Body); err == nil {
				t.Errorf("over HTTP/%s, the cut reply of %s ended cleanly", version, name)
			}
		}
	}
}

func TestASocketFolderThatOthersCanWriteToIsRefused(t *testing.T) {
	dir, sockets := home.Dir(t.TempDir()), t.TempDir()
	f := &fixture{T: t}
	f.must(errors.Join(dir.Prepare(), os.Chmod(sockets, 0o777), os.WriteFile(dir.Config(), fmt.Appendf(nil, "socket_dir = %q", sockets), 0o600)))
	g, err := gateway.Open(gateway.Options{Home: dir})
	f.must(err)
	defer g.Close()
	f.wantText(fmt.Sprint(g.Serve(t.Context(), func() { t.Fatal("it serves") })), "only the gateway's user")
}
