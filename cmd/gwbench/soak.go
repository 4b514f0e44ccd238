package main

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"gw/channels/pgchannel/pgtest"
	gwv1 "gw/proto/gw/v1"
)

const toolCall = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search","arguments":{"query":"open issues"}}}`

// soak is a gateway with a service of each kind, and a host that it reaches by a tunnel.
type soak struct {
	*bench
	api, beyond *api
	place       workplace
	hasCluster  bool
}

func (b *bench) newSoak() *soak {
	s := &soak{bench: b, api: b.newAPI(false), beyond: b.newAPI(false)}
	box, key := b.startHost()
	server := must(pgtest.Start())
	b.cleanup(server.Close)
	db := must(server.Create(""))
	service, _, _ := strings.Cut(s.api.config(), "[profile.default]")
	services := service + s.api.serviceBelow("plain") + box.service() + db.Service("db", "password")
	d := s.api.serve(b.newDaemon("", "rotate_at = '4MiB'\n"+services+fmt.Sprintf(`[signer.commits]
secret = "key"
[profile.default]
allow = ["api", "plain tool /messages search", "box", "db read", "commits sign"]
tunnel = [%q]
children = ["default"]
`, strings.TrimPrefix(s.beyond.url, "https://"))))
	d.setSecret("key", key)
	d.setSecret("password", []byte(db.Password))
	s.place = d.newWorkplace(0)
	output(s.place.command("git", "init"))
	if s.hasCluster = missing("etcd", "kube-apiserver", "kubectl") == nil; s.hasCluster {
		s.place.addCluster()
	}
	return s
}

// runnersLife takes a run and its child through the doors of a run that is not sealed. It ends them with an action
// in flight, and is then refused. scope holds their connections.
func (s *soak) runnersLife(scope *bench) {
	const repeats = 5
	d := s.place.daemon
	parent := d.openRun()
	defer parent.Close()
	child := parent.openChild()
	defer child.Close()
	wait := child.hang(1)
	for _, r := range []*runner{parent, child} {
		for _, through := range []door{r.unary(), r.stream(), r.proxyFor(scope, s.api)} {
			for range repeats {
				check(through(small))
			}
		}
	}
	check(parent.startMCPFor(scope).door()(small))
	transport := parent.proxyTransport()
	transport.TLSClientConfig, transport.DisableKeepAlives = pooled(s.beyond.caFile).TLSClientConfig, true
	d.admitted.Add(2)
	check(scope.overHTTP(transport, s.beyond.url, http.Header{"Authorization": {"Bearer " + credential}})(small))
	must(parent.Execute(s.ctx, &gwv1.ExecuteRequest{Action: &gwv1.Action{Kind: &gwv1.Action_Ssh{Ssh: &gwv1.SshCommand{Service: "box", Command: "true"}}}}))
	// A connection is an action, and so is its statement.
	output(parent.command(2, pgtest.Program("psql"), "-c", "SELECT 1"))
	s.await("the hanging action", func() bool {
		return must(d.Admin.GetRun(s.ctx, &gwv1.GetRunRequest{RunId: child.id})).GetRun().GetCounts().GetStarted() == 3*repeats+1
	})
	parent.expire()
	wait()
	d.refused.Add(1)
	_, err := child.Execute(s.ctx, small.action())
	check(expect("the reason", gwv1.ReasonOf(err), gwv1.Reason_REASON_DEADLINE_EXPIRED))
}

// sealedLife uses the usual clients in a sealed run, and again in a sealed child.
func (s *soak) sealedLife() {
	actions := uint64(10)
	clients := fmt.Sprintf(`set -e
curl -sSf --cacert "$NODE_EXTRA_CA_CERTS" %[1]s/small
curl -sSf --cacert "$NODE_EXTRA_CA_CERTS" --noproxy '*' %[1]s/small
curl -sSf --cacert "$NODE_EXTRA_CA_CERTS" -H 'Content-Type: application/json' -d '%[4]s' %[1]s/plain/messages
%[2]q http --fail api GET /small
ssh -n box true
scp -q go.mod box:%[5]q/up
scp -qO box:%[5]q/up down
cmp go.mod down
rm up down
git cat-file commit "$(git commit-tree -S -m Soak "$(git mktree </dev/null)")" | grep -q 'BEGIN SSH SIGNATURE'
%[3]q -c 'SELECT 1'
`, s.api.url, s.gw, pgtest.Program("psql"), toolCall, s.place.folder)
	if s.hasCluster {
		// A raw path needs no discovery, which a child may or may not find cached.
		clients, actions = clients+"kubectl get --raw /api/v1/namespaces/default/configmaps\n", actions+1
	}
	s.place.admitted.Add(2 * actions)
	output(s.place.sealed("sh", "-c", clients+`exec "$0" run -- sh -c "$1"`, s.gw, clients))
}

// soakRow lives through runs for ten periods, three runners' and a sealed one at a time, and looks at the daemon
// in each. The log rotates by its size, and at the end of each period.
func soakRow(b *bench) {
	s := b.newSoak()
	d := s.place.daemon
	// Memory rises and falls with the collector, so a period's figure is the most that any caller saw.
	var mostSeen [4]uint64
	life := func(caller int) error {
		scope := &bench{settings: b.settings, ctx: b.ctx}
		return scope.try(func() {
			if caller == 0 {
				s.sealedLife()
			} else {
				s.runnersLife(scope)
			}
			mostSeen[caller] = max(mostSeen[caller], memory(d.pid).RssAnon)
		})
	}
	period := func() sample {
		clear(mostSeen[:])
		lived := b.drive(d.pid, len(mostSeen), time.Duration(b.soak/10*float64(time.Second)), life)
		must(d.Admin.RotateLog(b.ctx, &gwv1.RotateLogRequest{}))
		return lived
	}
	// One more comes first: ended runs stay in memory for up to a minute, and the heap has yet to reach its usual size.
	period()
	var runs, heap, descriptors, threads series
	for range 10 {
		runs = append(runs, 2*period().rate)
		process := must(procfs.NewProc(d.pid))
		heap = append(heap, float64(slices.Max(mostSeen[:])))
		descriptors = append(descriptors, float64(must(process.FileDescriptorsLen())))
		threads = append(threads, float64(must(process.Stat()).NumThreads))
	}
	b.report(line{what: "runs", unit: perSecond, gw: runs})
	b.report(line{what: "rotations", unit: plain, gw: series{float64(len(must(filepath.Glob(d.home.Path("audit-*.db")))))}})
	b.trend("anonymous memory", megabytes, heap, flat)
	b.trend("descriptors", plain, descriptors, flat)
	b.trend("threads", plain, threads, target{})
}
