package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"
	"golang.org/x/sys/unix"

	"gw/audit"
	"gw/audit/query"
	"gw/gateway/client"
	"gw/gateway/fleettest"
	"gw/gateway/gwtest"
	"gw/gateway/home"
	gwv1 "gw/proto/gw/v1"
)

// fleetNode is a real daemon that reaches each member of etcd through a relay of its own.
type fleetNode struct {
	*testing.T
	name   string
	dir    home.Dir
	links  []*fleettest.Relay
	daemon *exec.Cmd
	admin  atomic.Pointer[client.Client]
}

func newFleetNode(t *testing.T, name string, etcd *fleettest.Cluster, upstream *gwtest.Upstream) *fleetNode {
	n := &fleetNode{T: t, name: name, dir: home.Dir(filepath.Join(t.TempDir(), "home"))}
	var addresses []string
	for _, address := range etcd.Addresses() {
		link := fleettest.NewRelay(t, address)
		n.links, addresses = append(n.links, link), append(addresses, link.Address)
	}
	n.must(n.dir.Prepare())
	config := fmt.Sprintf("socket_dir = %q\n[profile.default]\nallow = ['api']\n", t.TempDir()+"/s")
	n.must(os.WriteFile(n.dir.Config(), []byte(config+upstream.Service("api", "token")+fleettest.Table(name, addresses...)), 0o600))
	n.says(0, "", "secrets", "set", "token")
	n.serve()
	t.Cleanup(func() { n.halt(syscall.SIGKILL) })
	return n
}

func (n *fleetNode) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(n.name, ": ", err)
	}
}

func (n *fleetNode) eventually(what string, holds func() bool) {
	n.Helper()
	for start := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			n.Fatalf("%s: never true: %s", n.name, what)
		}
	}
}

func (n *fleetNode) command(args ...string) *exec.Cmd {
	command := exec.Command(binary, args...)
	command.Env, command.Stdin = []string{"GW_HOME=" + string(n.dir)}, strings.NewReader("tok_4f9a7c21d8e3b6a5")
	return command
}

// says repeats a command that fails only because a busy machine has starved the node.
func (n *fleetNode) says(code int, text string, args ...string) {
	n.Helper()
	n.eventually("it is in touch", func() bool {
		command := n.command(args...)
		output, _ := command.CombinedOutput()
		said := command.ProcessState.ExitCode() == code && strings.Contains(string(output), text)
		if !said && !strings.Contains(string(output), "fleet_unreachable") {
			n.Fatalf("%s: gw %q: %v, want %d and %q\n%s", n.name, args, command.ProcessState, code, text, output)
		}
		return said
	})
}

// create allows for an attempt that failed after it had claimed the ID.
func (n *fleetNode) create(run string) {
	n.Helper()
	n.eventually("a run is created", func() bool {
		return n.command("runs", "create", "--id", run).Run() == nil || n.command("runs", "show", run).Run() == nil
	})
}

// acts sends a request, once the node is in touch.
func (n *fleetNode) acts(run string, serial int64) {
	n.Helper()
	var err error
	n.eventually("it is in touch", func() bool {
		err = n.post(n.Context(), run, serial)
		return gwv1.ReasonOf(err) != gwv1.Reason_REASON_FLEET_UNREACHABLE
	})
	n.must(err)
}

func (n *fleetNode) serve() {
	n.start()
	n.awaitLease()
}

func (n *fleetNode) start() {
	n.daemon = n.command("serve")
	n.daemon.Stderr = n.Output()
	n.must(n.daemon.Start())
	ctx, cancel := context.WithTimeout(n.Context(), time.Minute)
	defer cancel()
	admin, err := client.Await(ctx, n.dir.AdminSocket())
	n.must(err)
	n.admin.Store(admin)
}

func (n *fleetNode) awaitLease() {
	n.eventually("it holds a lease", func() bool {
		status, err := n.admin.Load().Admin.GetStatus(n.Context(), &gwv1.GetStatusRequest{})
		return err == nil && len(status.GetProblems()) == 0
	})
}

func (n *fleetNode) halt(signal syscall.Signal) {
	_, _, _ = n.daemon.Process.Signal(signal), n.daemon.Wait(), n.admin.Load().Close()
}

func (n *fleetNode) cut(cut bool) {
	for _, link := range n.links {
		link.Cut.Store(cut)
	}
}

// post sends a request whose path names the node and the run.
func (n *fleetNode) post(ctx context.Context, run string, serial int64) error {
	request := &gwv1.HttpRequest{Service: "api", Method: "POST", Path: fmt.Sprintf("/%s/%s/%d", n.name, run, serial)}
	_, err := n.admin.Load().Execute(ctx, &gwv1.ExecuteRequest{RunId: run, Action: &gwv1.Action{Kind: &gwv1.Action_Http{Http: request}}})
	return err
}

func TestFleetUnderLoadAndFaults(t *testing.T) {
	t.Parallel()
	var arrived, begun sync.Map
	upstream := gwtest.NewUpstream(t, false, func(_ http.ResponseWriter, r *http.Request) { arrived.Store(r.URL.Path, true) })
	etcd := fleettest.New(t, 3, "http")
	a, b, c := newFleetNode(t, "a", etcd, upstream), newFleetNode(t, "b", etcd, upstream), newFleetNode(t, "c", etcd, upstream)
	nodes := []*fleetNode{a, b, c}

	var current atomic.Pointer[string]
	var serial atomic.Int64
	var load sync.WaitGroup
	loading, stopLoad := context.WithCancel(t.Context())
	defer load.Wait()
	defer stopLoad()
	current.Store(new("none"))
	for _, n := range slices.Repeat(nodes, 4) {
		load.Go(func() {
			for loading.Err() == nil {
				run := *current.Load()
				if n.post(loading, run, serial.Add(1)) == nil {
					begun.Store(n.name+"/"+run, true)
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}

	// stopped holds, for each node and run, when expire returned or when it said that the node would have stopped.
	stopped := map[string]time.Time{}
	// round expires a run that is busy on every node, during a fault that keeps one node from answering, or none.
	round := func(run string, silent *fleetNode, fault, repair func()) {
		a.create(run)
		current.Store(&run)
		for _, n := range nodes {
			n.eventually("the run acts", func() bool { _, ok := begun.Load(n.name + "/" + run); return ok })
		}
		fault()
		var ending *gwv1.Ending
		a.eventually("the ending is shared", func() bool {
			expired, err := a.admin.Load().Admin.ExpireRuns(t.Context(), &gwv1.ExpireRunsRequest{RunIds: []string{run}})
			a.must(err)
			ending = expired.GetEnding()
			return ending.GetNotShared() == ""
		})
		for _, n := range nodes {
			stopped[n.name+"/"+run] = time.Now()
		}
		for _, node := range ending.GetPendingNodes() {
			stopped[node.GetName()+"/"+run] = node.GetStopsBy().AsTime()
		}
		t.Logf("%s: pending %v", run, ending.GetPendingNodes())
		if silent != nil {
			time.Sleep(time.Until(stopped[silent.name+"/"+run]))
		}
		repair()
		for _, n := range nodes {
			n.eventually("the run is refused", func() bool {
				return gwv1.ReasonOf(n.post(loading, run, serial.Add(1))) == gwv1.Reason_REASON_DEADLINE_EXPIRED
			})
			n.awaitLease()
		}
	}
	signal := func(n *fleetNode, signal syscall.Signal) { n.must(n.daemon.Process.Signal(signal)) }

	round("calm", nil, func() {}, func() {})
	leader, err := etcd.Leader()
	a.must(err)
	round("leaderless", nil, leader.Kill, func() { a.must(leader.Start()) })
	round("crashed", nil, func() { c.halt(syscall.SIGKILL) }, func() {
		stopped["c/crashed"] = time.Now()
		c.serve()
	})
	round("paused", b, func() { signal(b, syscall.SIGSTOP) }, func() { signal(b, syscall.SIGCONT) })
	round("partitioned", c, func() { c.cut(true) }, func() {
		c.says(77, "fleet_unreachable", "http", "--run", "partitioned", "api", "GET", "/")
		c.says(0, "fleet_unreachable", "status")
		c.cut(false)
	})
	stopLoad()
	load.Wait()

	recorded := map[string]bool{}
	for _, n := range nodes {
		stream, err := n.admin.Load().Admin.ListActions(t.Context(), &gwv1.ListActionsRequest{})
		n.must(err)
		n.must(client.Each(stream, func(message *gwv1.ListActionsResponse) error {
			for _, logged := range message.GetActions() {
				if info := query.Info(logged); info.GetOutcome() != "refused" {
					recorded[strings.TrimPrefix(info.GetTarget(), "POST ")] = true
					if limit := stopped[n.name+"/"+info.GetRunId()]; info.GetStartedAt().AsTime().After(limit) {
						t.Errorf("%s started %s late", info.GetTarget(), info.GetStartedAt().AsTime().Sub(limit))
					}
				}
			}
			return nil
		}))
		n.eventually("the log verifies against etcd", func() bool { return n.command("audit", "verify", "--fleet").Run() == nil })
	}
	for path := range arrived.Range {
		if !recorded[path.(string)] {
			t.Errorf("%s arrived, and no node recorded its start", path)
		}
	}
	t.Logf("%d actions started", len(recorded))
}

func TestFleetCheckpointsExposeARollback(t *testing.T) {
	t.Parallel()
	n := newFleetNode(t, "a", fleettest.New(t, 1, "http"), gwtest.NewUpstream(t, false, func(http.ResponseWriter, *http.Request) {}))
	n.halt(syscall.SIGTERM)
	db := filepath.Join(string(n.dir), audit.CurrentFile)
	earlier, err := os.ReadFile(db)
	n.must(err)
	n.serve()
	n.create("r")
	n.acts("r", 0)
	n.halt(syscall.SIGTERM)
	n.says(0, "Anchored", "audit", "verify", "--fleet")

	// Without audit.lock, which remembers how far the log had come, only etcd can tell.
	n.must(os.WriteFile(db, earlier, 0o600))
	n.must(os.Remove(n.dir.Path("audit.lock")))
	n.says(1, "rolled back", "audit", "verify", "--fleet")
	n.serve()
	for serial := range int64(10) {
		n.acts("r", serial)
	}
	n.halt(syscall.SIGTERM)
	n.says(0, "OK", "audit", "verify")
	n.says(1, "rewritten or forked", "audit", "verify", "--fleet")
}

func TestFleetNodeWithAFullDisk(t *testing.T) {
	t.Parallel()
	etcd, upstream := fleettest.New(t, 1, "http"), gwtest.NewUpstream(t, false, func(http.ResponseWriter, *http.Request) {})
	a, full := newFleetNode(t, "a", etcd, upstream), newFleetNode(t, "full", etcd, upstream)
	limit := func(bytes uint64) {
		full.must(unix.Prlimit(full.daemon.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil))
	}
	a.create("old")
	full.acts("old", 0)
	limit(0)
	a.create("new")
	full.says(77, "audit_unavailable", "http", "--run", "new", "api", "GET", "/")
	a.eventually("every node answers", func() bool { return a.command("runs", "expire", "old").Run() == nil })
	full.says(77, "deadline_expired", "http", "--run", "old", "api", "GET", "/")
	limit(unix.RLIM_INFINITY)
	full.eventually("the new run acts", func() bool { return full.post(t.Context(), "new", 0) == nil })
	full.says(0, "OK", "audit", "verify")
}

func TestFleetRunNamesANodeThatHasNotAppliedItsEnd(t *testing.T) {
	t.Parallel()
	etcd, upstream := fleettest.New(t, 1, "http"), gwtest.NewUpstream(t, false, func(http.ResponseWriter, *http.Request) {})
	a, b := newFleetNode(t, "a", etcd, upstream), newFleetNode(t, "b", etcd, upstream)
	// A node that is cut off is waited for only until its entry runs out, which a slow machine may miss.
	a.eventually("the node is named", func() bool {
		b.cut(false)
		b.awaitLease()
		b.cut(true)
		output, err := a.command("run", "--no-confine", "true").CombinedOutput()
		return err == nil && strings.Contains(string(output), "node b has not applied this; it will have stopped by itself at")
	})
}

func TestFleetLogsMerge(t *testing.T) {
	t.Parallel()
	etcd, upstream := fleettest.New(t, 1, "http"), gwtest.NewUpstream(t, false, func(http.ResponseWriter, *http.Request) {})
	a, b := newFleetNode(t, "a", etcd, upstream), newFleetNode(t, "b", etcd, upstream)
	a.create("r")
	a.acts("r", 1)
	b.acts("r", 2)
	a.eventually("every node answers", func() bool { return a.command("runs", "expire", "r").Run() == nil })
	b.says(77, "deadline_expired", "http", "--run", "r", "api", "GET", "/late")

	a.says(1, "gw audit snapshot", "audit", "report", "-o", "-", "--db", string(a.dir), "--key", a.dir.Path("audit.pub"))
	var files []string
	for _, n := range []*fleetNode{a, b} {
		snapshot := filepath.Join(t.TempDir(), n.name+".db")
		n.says(0, "", "audit", "snapshot", snapshot)
		files = append(files, "--db", snapshot, "--key", n.dir.Path("audit.pub"))
	}
	for _, target := range []string{"/a/r/1", "/b/r/2"} {
		a.says(0, target, append([]string{"audit", "log"}, files...)...)
	}
	for _, text := range []string{"/a/r/1", "/b/r/2", "/late"} {
		a.says(0, text, append([]string{"audit", "report", "-o", "-"}, files...)...)
	}
}

func TestFleetHearsWhatAStoppedNodeWasTold(t *testing.T) {
	t.Parallel()
	etcd, upstream := fleettest.New(t, 1, "http"), gwtest.NewUpstream(t, false, func(http.ResponseWriter, *http.Request) {})
	a, b := newFleetNode(t, "a", etcd, upstream), newFleetNode(t, "b", etcd, upstream)
	b.create("known")
	b.halt(syscall.SIGTERM)
	b.says(1, "another node", "runs", "expire", "known")
	b.serve()
	a.eventually("the ending spreads", func() bool {
		return gwv1.ReasonOf(a.post(t.Context(), "known", 0)) == gwv1.Reason_REASON_DEADLINE_EXPIRED
	})

	b.halt(syscall.SIGTERM)
	a.create("unheard-of")
	b.says(1, "another node", "lockdown")
	b.start()
	a.eventually("the lockdown spreads", func() bool {
		return gwv1.ReasonOf(a.post(t.Context(), "unheard-of", 0)) == gwv1.Reason_REASON_DEADLINE_EXPIRED
	})
}

func TestFleetNodeIsRestored(t *testing.T) {
	t.Parallel()
	etcd, upstream := fleettest.New(t, 1, "http"), gwtest.NewUpstream(t, false, func(http.ResponseWriter, *http.Request) {})
	a, b := newFleetNode(t, "a", etcd, upstream), newFleetNode(t, "b", etcd, upstream)
	key, err := age.GenerateHybridIdentity()
	a.must(err)
	keyFile, backup := filepath.Join(t.TempDir(), "key"), filepath.Join(t.TempDir(), "b.age")
	a.must(os.WriteFile(keyFile, []byte(key.String()), 0o600))
	b.create("backed-up")
	b.says(0, "", "backup", "--recipient", key.Recipient().String(), backup)
	b.create("later")
	b.create("revoked")
	b.eventually("every node answers", func() bool { return b.command("runs", "expire", "revoked").Run() == nil })

	b.halt(syscall.SIGTERM)
	b.must(os.RemoveAll(string(b.dir)))
	b.says(0, "1 active run", "restore", "--identity", keyFile, backup)
	b.serve()
	for _, run := range []string{"backed-up", "revoked"} {
		b.says(77, "deadline_expired", "http", "--run", run, "api", "GET", "/")
	}
	b.acts("later", 0)
	a.eventually("the restore's ending spreads", func() bool {
		return gwv1.ReasonOf(a.post(t.Context(), "backed-up", 0)) == gwv1.Reason_REASON_DEADLINE_EXPIRED
	})
	b.says(0, "OK", "audit", "verify")
}
