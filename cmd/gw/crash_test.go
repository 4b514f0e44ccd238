package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gw/audit/query"
	"gw/gateway/client"
	"gw/gateway/gwtest"
	"gw/gateway/home"
	gwv1 "gw/proto/gw/v1"
)

var crashes = flag.Int("crashes", 4, "how often TestKillUnderLoadLosesNoRecord kills the daemon")

func TestKillUnderLoadLosesNoRecord(t *testing.T) {
	var arrived, answered sync.Map
	upstream := gwtest.NewUpstream(t, false, func(_ http.ResponseWriter, r *http.Request) {
		if _, again := arrived.LoadOrStore("POST "+r.URL.Path, true); again {
			t.Errorf("%s arrived twice", r.URL.Path)
		}
	})
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := home.Dir(filepath.Join(t.TempDir(), "home"))
	check(dir.Prepare())
	// Small files, so that some of the kills land in a rotation.
	config := fmt.Sprintf("socket_dir = %q\nrotate_at = '1MiB'\n[profile.default]\nallow = ['api']\n%s", t.TempDir()+"/s", upstream.Service("api", "token"))
	check(os.WriteFile(dir.Config(), []byte(config), 0o600))
	gw := func(args ...string) *exec.Cmd {
		command := exec.CommandContext(t.Context(), binary, args...)
		command.Env, command.Stdin = []string{"GW_HOME=" + string(dir)}, strings.NewReader("tok_4f9a7c21d8e3b6a5")
		return command
	}
	serve := func() (*exec.Cmd, *client.Client) {
		daemon := gw("serve")
		var said strings.Builder
		daemon.Stderr = &said
		check(daemon.Start())
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		admin, err := client.Await(ctx, dir.AdminSocket())
		if err != nil {
			t.Fatal(err, daemon.Process.Kill(), daemon.Wait(), said.String())
		}
		return daemon, admin
	}
	check(gw("secrets", "set", "token").Run())

	const callers = 64
	random := rand.New(rand.NewPCG(1, 2))
	var next, replies atomic.Int64
	lost := make([]string, callers)
	for round := range *crashes {
		daemon, admin := serve()
		if round == 0 {
			check(gw("runs", "create", "--id", "r").Run())
		}
		var group sync.WaitGroup
		for caller := range callers {
			group.Go(func() {
				for {
					// A caller that lost a reply sends the same request again.
					if lost[caller] == "" {
						lost[caller] = fmt.Sprint("/", next.Add(1))
					}
					action := &gwv1.Action{Kind: &gwv1.Action_Http{Http: &gwv1.HttpRequest{Service: "api", Method: "POST", Path: lost[caller]}}}
					_, err := admin.Execute(t.Context(), &gwv1.ExecuteRequest{RunId: "r", RequestId: lost[caller], Action: action})
					if err == nil {
						answered.Store("POST "+lost[caller], true)
						replies.Add(1)
					} else if gwv1.ReasonOf(err) != gwv1.Reason_REASON_DUPLICATE_REQUEST {
						return
					}
					lost[caller] = ""
				}
			})
		}
		for start, target := time.Now(), replies.Load()+1+random.Int64N(1500); replies.Load() < target; time.Sleep(time.Millisecond) {
			if time.Since(start) > time.Minute {
				t.Fatal("actions do not flow")
			}
		}
		check(daemon.Process.Kill())
		_ = daemon.Wait()
		group.Wait()
		admin.Close()
	}

	daemon, admin := serve()
	defer func() { _, _, _ = admin.Close(), daemon.Process.Kill(), daemon.Wait() }()
	outcomes, unknown := map[string]string{}, 0
	stream, err := admin.Admin.ListActions(t.Context(), &gwv1.ListActionsRequest{})
	check(err)
	check(client.Each(stream, func(message *gwv1.ListActionsResponse) error {
		for _, logged := range message.GetActions() {
			switch info := query.Info(logged); info.GetOutcome() {
			case "unknown":
				unknown++
				fallthrough
			case "ok":
				outcomes[info.GetTarget()] = info.GetOutcome()
			case "running":
				t.Errorf("left open: %v", info)
			}
		}
		return nil
	}))
	for target := range arrived.Range {
		if outcomes[target.(string)] == "" {
			t.Errorf("%s arrived, and is in no record", target)
		}
	}
	for target := range answered.Range {
		if outcomes[target.(string)] != "ok" {
			t.Errorf("%s was answered, and has no end", target)
		}
	}
	if output, err := gw("audit", "verify").CombinedOutput(); err != nil || unknown == 0 {
		t.Errorf("%d unknown; verify: %v\n%s", unknown, err, output)
	}
	t.Logf("%d kills, %d replies, %d closed as unknown", *crashes, replies.Load(), unknown)
}
