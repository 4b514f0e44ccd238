package main

import (
	"cmp"
	"io"
	"os/exec"
)

// prints is a call that runs a new command, which must succeed and print this many bytes.
func prints(size int64, command func() *exec.Cmd) call {
	return func(int) error {
		var printed counter
		cmd := command()
		cmd.Stdout = io.MultiWriter(&printed, cmp.Or(cmd.Stdout, io.Discard))
		return cmp.Or(explained(cmd, cmd.Run()), expect("the output's size", int64(printed), size))
	}
}

// cliRow times both from start to exit. curl goes straight to the upstream, and trusts one certificate.
func cliRow(b *bench) {
	a, d := b.newGateway(false)
	r := d.newRun()
	sides := b.alternate(
		b.load(d.pid, 1, prints(smallReply, func() *exec.Cmd { return r.command(1, b.gw, "http", "--fail", "api", "GET", small.path) })),
		b.load(0, 1, prints(smallReply, func() *exec.Cmd {
			return b.command(nil, "curl", "-sS", "--fail", "--cacert", a.caFile, "-H", "Authorization: Bearer "+credential, a.url+small.path)
		})))
	b.report(compared("time", milliseconds, latency, sides[0], sides[1], atMost(1)))
}
