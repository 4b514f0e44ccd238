package fleet_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"golang.org/x/crypto/ssh"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"gw/channels/sshchannel/sshtest"
	"gw/gateway/client"
	"gw/gateway/fleettest"
	"gw/gateway/gwtest"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

func init() {
	scenarios["a run is one run everywhere"] = oneRunEverywhere
	scenarios["a node answers once its actions are over"] = answersWhenOver
	scenarios["a remote command stops with its run"] = remoteCommandStops
	scenarios["a stop that another node cannot confirm"] = unconfirmedElsewhere
	scenarios["one creator wins an ID"] = oneCreatorWins
	scenarios["large runs begin and end together"] = largeRunsTogether
	scenarios["unknown runs are looked up cheaply"] = unknownRuns
	scenarios["lockdown covers the fleet"] = lockdownCoversTheFleet
	scenarios["clocks disagree"] = clocksDisagree
	scenarios["two gateways have one name"] = oneName
	scenarios["runs from before the fleet"] = runsFromBefore
}

func oneRunEverywhere(w *world) {
	a, b := w.join("a"), w.join("b")
	run := a.NewRun(&gwv1.CreateRunRequest{Labels: map[string]string{"careless": secret}})
	b.answers(run, allowed)
	b.extendTo(run, 3*time.Hour, a)
	if here, there := a.show(run), b.show(run); !here.GetCreatedAt().AsTime().Equal(there.GetCreatedAt().AsTime()) {
		w.Fatalf("the nodes disagree:\n%v\n%v", here, there)
	}

	release := b.holdClock()
	inFlight := b.hang(run)
	a.expireEverywhere(run)
	if counts, reason := b.show(run).GetCounts(), <-inFlight; reason != expired || counts.GetCutOff() == 0 {
		w.Fatalf("expire returned before the other node's action was over: %v, %v", reason, counts)
	}
	b.answers(run, expired)
	release()

	finished := a.NewRun(nil)
	b.show(finished)
	w.everywhere(func() *gwv1.Ending {
		reply, err := b.Admin.FinishRun(w.Context(), &gwv1.FinishRunRequest{RunId: finished.ID})
		w.must(err)
		return reply.GetEnding()
	})
	tap := w.newTap()
	late := w.joinAt("late", tap.address)
	a.answers(finished, gwv1.Reason_REASON_RUN_COMPLETED)
	late.answers(finished, gwv1.Reason_REASON_RUN_COMPLETED)
	late.answers(run, expired)

	// A node that stops does not wait long for etcd, so a slow machine may need another attempt.
	w.eventually("the node gives its entry up", func() bool {
		late.Restart()
		late.awaitLease()
		before := tap.revoked.Load()
		late.Stop()
		return tap.revoked.Load() > before && w.key("nodes/late").ModRevision == 0
	})
	w.eventually("the stopped node is not live", func() bool {
		var nodes []string
		for _, node := range b.status().GetNodes() {
			nodes = append(nodes, fmt.Sprint(node.GetName(), " ", node.GetLive(), node.GetSelf()))
		}
		return slices.Equal(nodes, []string{"a true false", "b true true", "late false false"})
	})

	stored, err := w.etcd.Client.Get(w.Context(), "", etcd.WithPrefix())
	w.must(err)
	for _, kv := range stored.Kvs {
		if !bytes.HasPrefix(kv.Key, []byte("/gw/")) || bytes.Contains(kv.Value, []byte(secret)) || bytes.Contains(kv.Value, []byte(run.Token)) {
			w.Errorf("etcd holds %s = %q", kv.Key, kv.Value)
		}
	}
	other := w.start(fleettest.Table("a", w.etcd.Members[0].Address) + "prefix = '/gw2'")
	other.awaitLease()
	other.answers(run, gwv1.Reason_REASON_UNAUTHENTICATED)
}

func answersWhenOver(w *world) {
	a, b := w.join("a"), w.join("b")
	run, stuck, release := a.NewRun(nil), make(chan struct{}), make(chan struct{})
	free := sync.OnceFunc(func() { close(release) })
	defer free()
	go func() {
		for b.getWith(run.Token, "/", sync.OnceFunc(func() { stuck <- struct{}{}; <-release })) == unreachable {
			time.Sleep(50 * time.Millisecond)
		}
	}()
	<-stuck
	a.expireWithoutB(run)
	free()
	a.expireEverywhere(run)
}

// joinWithSSH starts a node whose runs may use the host that start returns, as the service build.
func (w *world) joinWithSSH(name string, shell bool, start func(ssh.PublicKey) (*sshtest.Server, error)) *node {
	n := w.join(name)
	generated, err := n.Admin.GenerateKey(w.Context(), &gwv1.GenerateKeyRequest{Name: "key"})
	w.must(err)
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(generated.GetPublicKey()))
	w.must(err)
	host, err := start(key)
	if (errors.Is(err, sshtest.ErrNoSSHD) || errors.Is(err, sshtest.ErrNoNamespace)) && os.Getenv("CI") == "" {
		w.Skip(err)
	}
	w.must(err)
	w.Cleanup(host.Close)
	n.WriteConfig(fmt.Sprintf("[ssh.build]\naddress = %q\nhost_key = %q\nuser = %q\nsecret = 'key'\nshell = %v\n", host.Address, host.HostKey, host.User, shell) +
		"[profile.default]\nallow = ['build']\n" + fleettest.Table(name, n.link.Address))
	n.Restart()
	n.awaitLease()
	return n
}

// startSSH returns once the command has printed something. Its result says why the action ended.
func (n *node) startSSH(run *gwtest.Run, command string) <-chan gwv1.Reason {
	caller, err := client.Dial(n.status().GetSocket(), run.Token)
	n.w.must(err)
	n.w.Cleanup(func() { caller.Close() })
	action := &gwv1.Action{Kind: &gwv1.Action_Ssh{Ssh: &gwv1.SshCommand{Service: "build", Command: command}}}
	var ended chan gwv1.Reason
	n.w.must(n.w.retry(func() error {
		output, sink := io.Pipe()
		result := make(chan gwv1.Reason, 1)
		go func() {
			_, err := caller.Stream(n.w.Context(), &gwv1.ExecuteRequest{Action: action}, client.Streams{Output: sink})
			sink.CloseWithError(err)
			result <- gwv1.ReasonOf(err)
		}()
		_, err := output.Read(make([]byte, 64))
		ended = result
		return err
	}))
	return ended
}

func remoteCommandStops(w *world) {
	dir := w.TempDir()
	a, b := w.join("a"), w.joinWithSSH("b", true, func(key ssh.PublicKey) (*sshtest.Server, error) { return sshtest.StartOpenSSH(dir, key) })
	// Each process of the tree holds the lock.
	const tree = `flock -s ~/lock sh -c 'trap "" TERM; setsid sleep 600 & echo started; wait'`
	gone := func() bool { return exec.Command("flock", "-n", dir+"/lock", "true").Run() == nil }

	run := a.NewRun(nil)
	release := b.holdClock()
	ended := b.startSSH(run, tree)
	ending := a.expireEverywhere(run)
	stopped := gone()
	if reason := <-ended; reason != expired || !stopped && len(ending.GetUnconfirmedElsewhere()) == 0 {
		w.Errorf("the action ended as %v; when expire returned, its processes were gone: %v", reason, stopped)
	}
	w.eventually("the processes are gone", gone)
	release()

	ended = b.startSSH(a.NewRun(nil), tree)
	b.isolate()
	if reason := <-ended; reason != unreachable {
		w.Errorf("without a lease, the action ended as %v", reason)
	}
	w.eventually("the processes of a node without a lease are gone", gone)
	b.rejoin()
}

func unconfirmedElsewhere(w *world) {
	// Without a shell, no stop can be confirmed.
	a, b := w.join("a"), w.joinWithSSH("b", false, sshtest.Start)
	run, idle := a.NewRun(nil), a.NewRun(nil)
	b.startSSH(run, "echo started; exec sleep 600")
	if left := a.expireEverywhere(run).GetUnconfirmedElsewhere(); len(left) != 1 || left[0].GetNode() != "b" || left[0].GetRunId() != run.ID {
		w.Errorf("unconfirmed elsewhere: %v", left)
	}
	if left := a.expireEverywhere(idle).GetUnconfirmedElsewhere(); len(left) > 0 {
		w.Errorf("another run's stop is named: %v", left)
	}
}

func oneCreatorWins(w *world) {
	nodes := []*node{w.join("a"), w.join("b"), w.join("c")}
	for round := range 10 {
		var group sync.WaitGroup
		var winners, unsure atomic.Int32
		for _, n := range append(nodes, nodes...) {
			group.Go(func() {
				if err := n.create(fmt.Sprint("r", round)); err == nil {
					winners.Add(1)
				} else if gwv1.ReasonOf(err) == unreachable {
					unsure.Add(1)
				} else if status.Code(err) != codes.AlreadyExists {
					w.Error(err)
				}
			})
		}
		group.Wait()
		if winners.Load() > 1 || winners.Load()+unsure.Load() == 0 {
			w.Fatalf("%d creators won", winners.Load())
		}
	}
}

// Together they are more than etcd takes in one transaction.
func largeRunsTogether(w *world) {
	a, b := w.join("a"), w.join("b")
	seal := &gwv1.Seal{Exposed: slices.Repeat([][]byte{bytes.Repeat([]byte("/path"), 200)}, 150)}
	runs := make([]*gwtest.Run, 16)
	var creating sync.WaitGroup
	for i := range runs {
		creating.Go(func() {
			created, err := a.Admin.CreateRun(w.Context(), &gwv1.CreateRunRequest{Seal: seal})
			if err == nil {
				runs[i] = &gwtest.Run{ID: created.GetRun().GetRunId(), Token: created.GetToken()}
			} else if gwv1.ReasonOf(err) != unreachable || strings.Contains(err.Error(), "large") {
				w.Error(err)
			}
		})
	}
	creating.Wait()
	for i := range runs {
		if runs[i] == nil {
			runs[i] = a.NewRun(&gwv1.CreateRunRequest{Seal: seal})
		}
		b.answers(runs[i], allowed)
	}
	w.everywhere(func() *gwv1.Ending {
		reply, err := a.Admin.ExpireRuns(w.Context(), &gwv1.ExpireRunsRequest{All: true})
		w.must(err)
		return reply.GetEnding()
	})
	for _, run := range runs {
		b.answers(run, expired)
	}
}

func unknownRuns(w *world) {
	tap := w.newTap()
	a, b := w.join("a"), w.joinAt("b", tap.address)
	late := func() {
		tap.stalled.Store(true)
		time.AfterFunc(300*time.Millisecond, func() { tap.stalled.Store(false) })
	}
	late()
	run := a.NewRun(nil)
	b.answers(run, allowed)

	// Renewals read twice a second; a stranger's reads are at least 5 ms apart.
	reads := func(callers, each int, token func() string, want gwv1.Reason) (count int64, took time.Duration) {
		before, start := tap.reads.Load(), time.Now()
		var group sync.WaitGroup
		for range callers {
			group.Go(func() {
				for range each {
					if got := b.get(token(), "/"); got != want && got != unreachable {
						w.Errorf("got %v, want %v", got, want)
					}
				}
			})
		}
		group.Wait()
		return tap.reads.Load() - before, time.Since(start)
	}
	if count, took := reads(4, 25, func() string { return run.Token }, allowed); count > 4+int64(4*took.Seconds()) {
		w.Errorf("a known run cost %d reads in %s", count, took)
	}
	if count, took := reads(100, 5, runstate.NewToken, gwv1.Reason_REASON_UNAUTHENTICATED); count > min(250, 4+int64(205*took.Seconds())) {
		w.Errorf("500 unknown tokens cost %d reads in %s", count, took)
	}

	late()
	unheard := a.NewRun(nil)
	w.everywhere(func() *gwv1.Ending {
		all, err := b.Admin.ExpireRuns(w.Context(), &gwv1.ExpireRunsRequest{All: true})
		w.must(err)
		return all.GetEnding()
	})
	a.answers(run, expired)
	a.answers(unheard, expired)
}

func lockdownCoversTheFleet(w *world) {
	a, b, away := w.join("a"), w.join("b"), w.join("away")
	run := b.NewRun(nil)
	away.answers(run, allowed)
	w.everywhere(a.lockdown)
	b.answers(run, expired)
	for _, n := range []*node{a, b, away, w.join("new")} {
		if err := w.retry(func() error { return n.create("") }); gwv1.ReasonOf(err) != lockedDown {
			w.Fatal(err)
		}
	}
	away.Stop()
	b.unlock()
	fresh := a.NewRun(nil)
	// The lockdown in its log is an old one, not news for the fleet.
	away.Restart()
	away.awaitLease()
	away.answers(fresh, allowed)
	away.answers(run, expired)
	a.answers(away.NewRun(nil), allowed)
}

func clocksDisagree(w *world) {
	a, slow := w.join("a"), w.join("slow")
	slow.wall.Add(int64(-24 * time.Hour))
	run, extended := a.NewRun(nil), a.NewRun(nil)
	a.extendTo(extended, 2*time.Hour, slow)
	slow.answers(run, allowed)
	slow.boot.Add(int64(61 * time.Minute))
	slow.answers(run, expired)
	slow.awaitLease()
	slow.answers(extended, allowed)

	a.comesTo(run, expired, false)
	if shown := a.show(run); shown.GetEndCause() != "clock" || shown.GetEndedAt().AsTime().After(time.Now()) {
		w.Errorf("ended as %v", shown)
	}
	if err := a.extend(run, 5*time.Hour); gwv1.ReasonOf(err) != expired {
		w.Errorf("extending an ended run: %v", err)
	}
}

func oneName(w *world) {
	first := w.join("a")
	run := first.NewRun(nil)
	second := w.start(fleettest.Table("a", w.etcd.Members[0].Address))
	w.eventually("the clash is named", func() bool { return strings.Contains(second.problems(), "another gateway is live as node a") })
	second.answers(run, unreachable)
	first.answers(run, allowed)
	first.Stop()
	second.comesTo(run, allowed, false)
}

func runsFromBefore(w *world) {
	a, old := w.join("a"), w.start("")
	ours, theirs := a.NewRun(&gwv1.CreateRunRequest{RunId: "both"}), old.NewRun(&gwv1.CreateRunRequest{RunId: "both"})
	kept := old.NewRun(nil)
	old.WriteConfig(w.config(fleettest.Table("old", w.etcd.Members[0].Address)))
	old.Restart()
	old.comesTo(theirs, expired, true)
	a.comesTo(ours, expired, false)
	a.comesTo(kept, allowed, false)
}
