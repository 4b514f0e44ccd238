package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// forwardRow has ssh forward a socket in the working folder to the upstream, in a sealed run and outside.
func forwardRow(b *bench) {
	a := b.newAPI(false)
	address := strings.TrimPrefix(a.url, "https://")
	h := b.newHost("box:forward " + address)
	w := h.run.daemon.newWorkplace(0)
	// forward returns a door that keeps its connection, and one that makes a new one each time.
	forward := func(name string, admits uint64, command func(...string) *exec.Cmd, flags string) (kept, fresh door) {
		socket := filepath.Join(w.folder, name)
		check(b.typeInto(command("sh"))(fmt.Sprintf("ssh %s -L %q:%s -Nn box & trap 'kill $!' EXIT", flags, socket, address)))
		b.await("ssh's socket", func() bool {
			_, err := os.Stat(socket)
			return err == nil
		})
		through := func(once bool) door {
			transport := pooled(a.caFile)
			transport.DisableKeepAlives = once
			transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
				w.admitted.Add(admits)
				return new(net.Dialer).DialContext(ctx, "unix", socket)
			}
			return b.overHTTP(transport, a.url, http.Header{"Authorization": {"Bearer " + credential}})
		}
		return through(false), through(true)
	}
	kept, fresh := forward("sealed", 1, w.sealed, "")
	keptOutside, freshOutside := forward("outside", 0, w.command, fmt.Sprintf("-F %q -S none", h.sshConfig))
	tenfold, _ := transfers(10 * smallReply)
	for _, e := range []exchange{small, tenfold} {
		sides := b.alternate(b.lone(w.pid, kept.repeat(e)), b.lone(0, keptOutside.repeat(e)))
		b.report(compared(fmt.Sprintf("an HTTPS request for %d KiB", e.reply>>10), microseconds, latency, sides[0], sides[1], target{}))
	}
	sides := b.alternate(b.lone(w.pid, fresh.repeat(small)), b.lone(0, freshOutside.repeat(small)))
	b.report(compared("1 KiB on a new connection", milliseconds, latency, sides[0], sides[1], target{}))

	size := int64(b.scaled(bulkSize))
	down, up := transfers(size)
	sides = b.alternate(b.once(w.pid, kept.repeat(down)), b.once(0, keptOutside.repeat(down)), b.once(w.pid, kept.repeat(up)), b.once(0, keptOutside.repeat(up)))
	b.report(compared("down", throughput(size), rate, sides[0], sides[1], target{}))
	b.report(compared("up", throughput(size), rate, sides[2], sides[3], target{}))
}

// terminalRow types at a program on a remote terminal, which echoes it, and waits for each echo.
func terminalRow(b *bench) {
	h := b.newHost()
	w := h.run.daemon.newWorkplace(0)
	open := func(command func(...string) *exec.Cmd, flags ...string) func(text []byte) error {
		cmd := command(append(append([]string{"ssh", "-tt"}, flags...), "box", "stty raw -echo && echo && exec cat")...)
		keys, screen := b.converse(cmd)
		b.cleanup(func() { _, _ = io.WriteString(keys, "\n~.") }) // ssh's escape for hanging up.
		must(screen.ReadString('\n'))
		return func(text []byte) error {
			_, err := keys.Write(text)
			echo := make([]byte, len(text))
			_, readErr := io.ReadFull(screen, echo)
			return cmp.Or(err, readErr, expect("the echo", string(echo), string(text)))
		}
	}
	w.admitted.Add(1)
	inRun, outside := open(w.sealed), open(w.command, "-F", h.sshConfig, "-S", "none")
	const prose = "git commit -am 'Retry the upload when the queue is full' && make -j4 test; "
	for _, size := range []int{1, 10 * smallReply} {
		typed := func(server int, echo func([]byte) error) side {
			text, at := repeated(prose, size+len(prose)), 0
			return b.lone(server, func(int) error {
				at = (at + 1) % len(prose)
				return echo(text[at:][:size])
			})
		}
		sides := b.alternate(typed(w.pid, inRun), typed(0, outside))
		b.report(compared(fmt.Sprintf("the echo of %d bytes", size), microseconds, latency, sides[0], sides[1], target{}))
		b.reportP99(sides[0], sides[1], target{})
	}
}
