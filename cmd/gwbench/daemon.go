package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"gw/audit"
	"gw/audit/query"
	"gw/audit/verify"
	"gw/gateway/client"
	"gw/gateway/home"
	gwv1 "gw/proto/gw/v1"
)

// daemon is a `gw serve` process. Its Client is an admin's.
type daemon struct {
	*client.Client
	b *bench
	// gw is the binary.
	gw   string
	home home.Dir
	pid  int
	cmd  *exec.Cmd
	// wrapper is a command that runs gw in its own place.
	wrapper []string
	// admitted and refused count what was asked of it, for comparison with its log.
	admitted, refused atomic.Uint64
}

// newDaemon prepares a gateway in dir, or in a new folder. When the row ends its log must verify,
// and must have grown by exactly the actions that were counted.
func (b *bench) newDaemon(dir, config string) *daemon {
	if dir == "" {
		dir = b.folder()
	}
	d := &daemon{b: b, gw: b.gw, home: home.Dir(filepath.Join(dir, "home"))}
	check(d.home.Prepare())
	check(os.WriteFile(d.home.Config(), fmt.Appendf(nil, "socket_dir = %q\n%s", filepath.Join(dir, "sockets"), config), 0o600))
	before := d.verify()
	b.cleanup(func() {
		d.stop()
		after := d.verify()
		check(expect("the log's count of actions", after.Started-before.Started, d.admitted.Load()))
		check(expect("the log's count of refusals", after.Refused-before.Refused, d.refused.Load()))
	})
	return d
}

// start returns once the gateway answers.
func (d *daemon) start() *daemon {
	cmd := d.b.command(d.env(), slices.Concat(d.wrapper, []string{d.gw, "serve"})...)
	check(cmd.Start())
	d.cmd, d.pid = cmd, cmd.Process.Pid
	ctx, cancel := context.WithTimeout(d.b.ctx, 30*time.Second)
	defer cancel()
	var err error
	if d.Client, err = client.Await(ctx, d.home.AdminSocket()); err != nil {
		d.stop()
		check(err)
	}
	d.status()
	return d
}

func (d *daemon) stop() {
	cmd := d.cmd
	if d.cmd = nil; cmd == nil {
		return
	}
	if d.Client != nil {
		d.Close()
	}
	_ = cmd.Process.Signal(syscall.SIGTERM)
	check(explained(cmd, cmd.Wait()))
}

func (d *daemon) verify() *verify.Report {
	current := d.home.Path(audit.CurrentFile)
	if _, err := os.Stat(current); err != nil {
		return &verify.Report{}
	}
	keys := []verify.Key{must(verify.ReadKey(d.home.Path(audit.PublicKeyFile)))}
	report := must(verify.Check(d.b.ctx, query.Paths(string(d.home), current), verify.Options{Keys: keys}))
	if !report.OK {
		check(fmt.Errorf("the log does not verify: %s", report.Problems))
	}
	return report
}

func (d *daemon) env() []string { return []string{"GW_HOME=" + string(d.home)} }

// cli is a gw command of an admin.
func (d *daemon) cli(args ...string) *exec.Cmd {
	return d.b.command(d.env(), append([]string{d.gw}, args...)...)
}

func (d *daemon) status() *gwv1.GetStatusResponse {
	return must(d.Admin.GetStatus(d.b.ctx, &gwv1.GetStatusRequest{}))
}

func (d *daemon) setSecret(name string, value []byte) {
	must(d.Admin.SetSecret(d.b.ctx, &gwv1.SetSecretRequest{Name: name, Value: value}))
}

// runner holds a run's token, and one connection to the action socket.
type runner struct {
	*client.Client
	daemon *daemon
	id     string
	env    map[string]string
}

// openRun creates a run whose connection the caller closes.
func (d *daemon) openRun() *runner { return d.openRunBy(d.Client, "") }

func (d *daemon) openRunBy(creator *client.Client, profile string) *runner {
	created := must(creator.Admin.CreateRun(d.b.ctx, &gwv1.CreateRunRequest{Profile: profile}))
	return &runner{must(client.Dial(created.GetSocket(), created.GetToken())), d, created.GetRun().GetRunId(), created.GetEnv()}
}

func (d *daemon) newRun() *runner {
	r := d.openRun()
	d.b.cleanup(func() { r.Close() })
	return r
}

func (r *runner) expire() *gwv1.Ending {
	return must(r.daemon.Admin.ExpireRuns(r.daemon.b.ctx, &gwv1.ExpireRunsRequest{RunIds: []string{r.id}})).GetEnding()
}

// command is a process of the run, which is to make this many actions.
func (r *runner) command(actions uint64, args ...string) *exec.Cmd {
	r.daemon.admitted.Add(actions)
	cmd := r.daemon.b.command(nil, args...)
	for name, value := range r.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}
