package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	gwv1 "gw/proto/gw/v1"
)

const callers = 64

// besidePlainProxy compares the rate of 64 callers at a door of gw with their rate at the plain proxy.
func (a *api) besidePlainProxy(d *daemon, through door, e exchange, goal target) (gw, baseline samples) {
	b := a.b
	sides := b.alternate(b.load(d.pid, callers, through.repeat(e)), b.load(a.plain.pid, callers, a.plain.repeat(e)))
	b.report(compared("rate", perSecond, rate, sides[0], sides[1], goal))
	return sides[0], sides[1]
}

func (b *bench) reportP99(gw, baseline samples, goal target) {
	b.report(line{what: "p99", unit: milliseconds, gw: gw.each(p99), baseline: baseline.each(p99), target: goal})
}

// executeRow also has two variations of the plain proxy: with gw's record, and with a buffer pool.
func executeRow(b *bench) {
	a, d := b.newGateway(false)
	through := func(p proxy) side { return b.load(p.pid, callers, p.repeat(small)) }
	sides := b.alternate(through(proxy{door: d.newRun().unary(), pid: d.pid}), through(a.plain), through(a.newProxy(recordingProxy)), through(a.newProxy(pooledProxy)))
	b.report(compared("rate", perSecond, rate, sides[0], sides[1], atLeast(1)))
	b.reportP99(sides[0], sides[1], atMost(2))
	b.report(compared("rate, beside that proxy given a buffer pool", perSecond, rate, sides[0], sides[3], target{}))
	b.reportYardstick("the recording proxy", perSecond, rate, sides[2], sides[1])
}

func proxyRow(b *bench) {
	a, d := b.newGateway(false)
	gw, baseline := a.besidePlainProxy(d, d.newRun().proxy(a), small, atLeast(1))
	b.reportP99(gw, baseline, target{})
}

func streamRow(b *bench) {
	a, d := b.newGateway(false)
	a.besidePlainProxy(d, d.newRun().stream(), small, atLeast(1))
}

// variation is the execute row with another input.
func variation(e exchange, http2 bool) func(*bench) {
	return func(b *bench) {
		a, d := b.newGateway(http2)
		a.besidePlainProxy(d, d.newRun().unary(), e, target{})
	}
}

// oneCallerRow compares median times. The baseline puts the plain proxy between two bbolt commits of 200 bytes.
func oneCallerRow(b *bench) {
	a, d := b.newGateway(false)
	db := must(bbolt.Open(filepath.Join(b.folder(), "bare.db"), 0o600, nil))
	defer db.Close()
	record := jsonText(200)
	commit := func() error {
		return db.Update(func(tx *bbolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists([]byte("records"))
			if err != nil {
				return err
			}
			seq, err := bucket.NextSequence()
			return cmp.Or(err, bucket.Put(binary.BigEndian.AppendUint64(nil, seq), record))
		})
	}
	sides := b.alternate(
		b.load(d.pid, 1, d.newRun().unary().repeat(small)),
		b.load(a.plain.pid, 1, func(int) error { return cmp.Or(commit(), a.plain.door(small), commit()) }))
	b.report(compared("time", microseconds, latency, sides[0], sides[1], atMost(1.25)))
}

func manyRunsRow(b *bench) {
	a, d := b.newGateway(false)
	runs := make([]door, b.scaled(1000))
	for i := range runs {
		runs[i] = d.newRun().unary()
	}
	slow := exchange{path: "/slow", reply: smallReply}
	through := func(p proxy) side { return b.load(p.pid, len(runs), p.repeat(slow)) }
	sides := b.alternate(b.load(d.pid, len(runs), func(caller int) error { return runs[caller](slow) }), through(a.plain), through(a.newProxy(recordingProxy)))
	b.report(compared("rate", perSecond, rate, sides[0], sides[1], atLeast(0.8)))
	b.reportYardstick("the recording proxy", perSecond, rate, sides[2], sides[1])
	b.report(line{what: "peak RSS", unit: megabytes, gw: peakRSS(d.pid), target: atMost(300e6)})
}

// slowDiskRow has strace hold back the return of each of gw's syncs. No other call stops.
func slowDiskRow(b *bench) {
	a := b.newAPI(false)
	const delay = 10 * time.Millisecond
	syncs := filepath.Join(b.folder(), "syncs")
	d := b.newDaemon("", a.config())
	d.wrapper = []string{"strace", "-Df", "--seccomp-bpf", "-o", syncs, "-e", "trace=fsync,fdatasync", "-e", fmt.Sprint("inject=fsync,fdatasync:delay_exit=", delay.Microseconds())}
	through := a.serve(d).newRun().unary().repeat(small)
	usual := a.serve(b.newDaemon("", a.config()))
	usually := usual.newRun().unary().repeat(small)
	count := func() (actions, delayed float64) {
		return float64(d.admitted.Load()), float64(bytes.Count(must(os.ReadFile(syncs)), []byte("DELAYED")))
	}
	for _, n := range []int{callers, b.scaled(1000)} {
		actionsBefore, syncsBefore := count()
		sides := b.alternate(b.load(d.pid, n, through), b.load(usual.pid, n, usually))
		actions, delayed := count()
		b.report(compared(fmt.Sprintf("rate of %d callers, beside the disk as it is", n), perSecond, rate, sides[0], sides[1], target{}))
		b.report(line{what: "actions for each sync", unit: plain, gw: series{(actions - actionsBefore) / (delayed - syncsBefore)}})
	}
}

// refusalsRow has 8 callers of an expired run retry without a pause.
func refusalsRow(b *bench) {
	_, d := b.newGateway(false)
	working, ended := b.load(d.pid, callers, d.newRun().unary().repeat(small)), d.newRun()
	ended.expire()
	refuse := func() error {
		d.refused.Add(1)
		_, err := ended.Execute(b.ctx, small.action())
		return expect("the reason", gwv1.ReasonOf(err), gwv1.Reason_REASON_DEADLINE_EXPIRED)
	}
	var refusals series
	sides := b.alternate(func() sample {
		var loop errgroup.Group
		loop.Go(func() error {
			return catch(func() {
				refusals = append(refusals, b.drive(0, 8, b.roundLength(), func(int) error { return refuse() }).rate)
			})
		})
		defer func() { check(loop.Wait()) }()
		return working()
	}, working)
	b.report(compared("rate of the working run, beside no refusals", perSecond, rate, sides[0], sides[1], target{}))
	b.report(line{what: "refusals meanwhile", unit: perSecond, gw: refusals[1:]})
}
