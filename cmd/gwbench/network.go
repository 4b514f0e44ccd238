package main

import (
	"fmt"
	"os/exec"
)

// leanCurl trusts only gw. Otherwise its time would go into reading the system's roots for each connection.
const leanCurl = `exec curl -sS --fail --http1.1 --cacert "$NODE_EXTRA_CA_CERTS" "$@"`

// caughtRow compares the same curl in a sealed run, told to ignore the proxy variables and told to obey them.
func caughtRow(b *bench) {
	a, d := b.newGateway(false)
	w := d.newWorkplace(0)
	requests, download := b.scaled(500), b.scaled(256<<20)
	for _, work := range []struct {
		what           string
		actions, bytes int
		args           []string
	}{
		{fmt.Sprintf("%d requests on one connection", requests), requests, requests * smallReply, []string{fmt.Sprintf("%s/small?[1-%d]", a.url, requests)}},
		{"the same on a connection each", requests, requests * smallReply, []string{"-H", "Connection: close", fmt.Sprintf("%s/small?[1-%d]", a.url, requests)}},
		{fmt.Sprintf("a download of %d MiB", download>>20), 1, download, []string{fmt.Sprintf("%s/down/%d", a.url, download)}},
	} {
		curl := func(noProxy string) side {
			return b.once(d.pid, prints(int64(work.bytes), func() *exec.Cmd {
				d.admitted.Add(uint64(work.actions))
				return w.sealed(append([]string{"sh", "-c", leanCurl, "sh", "--noproxy", noProxy}, work.args...)...)
			}))
		}
		sides := b.alternate(curl("*"), curl(""))
		b.report(compared(work.what, milliseconds, latency, sides[0], sides[1], atMost(1.1)))
	}
}
