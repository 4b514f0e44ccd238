package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"
)

// listenersRow is the proxy row at the proxy's other listeners.
func listenersRow(b *bench) {
	a, d := b.newGateway(false)
	r := d.newRun()
	transport := r.proxyTransport()
	transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(filepath.Dir(r.env["GW_SOCKET"]), "proxy.sock"))
	}
	onSocket := b.load(d.pid, callers, d.counted(b.overHTTP(transport, a.url, nil)).repeat(small))
	sides := b.alternate(onSocket, d.newWorkplace(0).sealedLoad(a), b.load(a.plain.pid, callers, a.plain.repeat(small)))
	b.report(compared("rate at proxy.sock", perSecond, rate, sides[0], sides[2], atLeast(1)))
	b.report(compared("rate through a sealed run's network", perSecond, rate, sides[1], sides[2], atLeast(1)))
}

// sealedLoad is a side whose callers are a copy of this program, in a sealed run.
func (w workplace) sealedLoad(a *api) side {
	program := filepath.Join(w.folder, "gwbench")
	check(os.WriteFile(program, must(os.ReadFile(must(os.Executable()))), 0o755))
	cmd := w.sealed("env", roleVariable+"=callers", program, a.url)
	orders, figures := w.b.converse(cmd)
	return func() (s sample) {
		var calls uint64
		before := cpuTime(w.pid)
		fmt.Fprintln(orders, w.b.roundLength())
		if _, err := fmt.Fscanln(figures, &calls, &s.rate, &s.load); err != nil {
			check(explained(cmd, cmd.Wait()))
			check(err)
		}
		w.admitted.Add(calls)
		s.server = (cpuTime(w.pid) - before) / float64(calls)
		return s
	}
}

// callRounds calls the upstream directly, for a round of each length that it reads, and prints the round's figures.
func callRounds(ctx context.Context, upstream string, orders io.Reader) error {
	return catch(func() {
		b := &bench{ctx: ctx}
		send := b.overHTTP(pooled(os.Getenv("NODE_EXTRA_CA_CERTS")), upstream, nil)
		for lines := bufio.NewScanner(orders); lines.Scan(); {
			var calls atomic.Uint64
			s := b.drive(0, callers, must(time.ParseDuration(lines.Text())), func(int) error {
				calls.Add(1)
				return send(small)
			})
			fmt.Println(calls.Load(), s.rate, s.load)
		}
	})
}
