package sshchannel

import (
	"crypto/rand"
	"io"
	"os"
	"strings"
	"testing"

	"gw/channels"
)

func TestCutOffBeforeTheGateNeverRuns(t *testing.T) {
	h := openSSH(t)
	l, checks := newControl(), 0
	l.check = func() error {
		if checks++; checks == 3 { // the session, the command's text, the gate
			return io.ErrClosedPipe
		}
		return nil
	}
	c := begin(h.service(), "touch $HOME/ran", channels.Streams{}, l).wait()
	wantError(t, c.err, io.ErrClosedPipe.Error())
	if _, err := os.Stat(h.dir + "/ran"); err == nil || c.RemoteStop != noStop {
		t.Fatalf("stat: %v; %+v", err, c.Result)
	}
}

func TestStalledStreamsHoldUpNobodyElse(t *testing.T) {
	h := openSSH(t)
	s, l := h.service(), newControl()
	unread, output := io.Pipe()
	c := begin(s, "cat /dev/zero & sleep 7001", channels.Streams{Input: rand.Reader, Output: output}, l)
	h.awaitSleepers(t, 1)
	run(s, "echo hi", nil).want(t, 0, "hi\n")
	c.cancel()
	h.awaitSleepers(t, 0)
	unread.Close()
	c.cutOff(t, confirmed)
}

func TestHostWithFewSessions(t *testing.T) {
	s := openSSH(t, "MaxSessions 2").service()
	var calls []*call
	for range 10 {
		calls = append(calls, background(s, "true"))
	}
	for _, c := range calls {
		c.want(t, 0, "")
	}
}

func TestKilledWatcherIsReplaced(t *testing.T) {
	h := openSSH(t)
	s := h.service()
	c := background(s, "sleep 7001")
	h.awaitSleepers(t, 1)
	conn := s.pool.acquire()
	<-conn.ready
	defer conn.release()
	current := func() io.Writer {
		conn.watcher.mu.Lock()
		defer conn.watcher.mu.Unlock()
		return conn.watcher.channel
	}
	first := current()
	run(h.service(withoutShell), `for f in $(grep -la 'gw-watche[r]' /proc/[0-9]*/cmdline); do f=${f#/proc/}; kill -9 -${f%/*}; done`, nil)
	eventually(t, "there is a new watcher", func() bool { return current() != first })
	c.cutOff(t, confirmed)
	h.awaitSleepers(t, 0)
}

func TestStopWithoutShellIsUnconfirmed(t *testing.T) {
	unread, output := io.Pipe()
	c := begin(inProcess(t).service(withoutShell), "printf x; sleep 7001", channels.Streams{Output: output}, newControl())
	must(unread.Read(make([]byte, 1)))
	c.cutOff(t, unconfirmed)
}

func TestWithoutProcTheProcessGroupIsStoppedUnconfirmed(t *testing.T) {
	t.Parallel()
	const command = `exec sh -c "$SSH_ORIGINAL_COMMAND"`
	h := openSSH(t, `ForceCommand case $SSH_ORIGINAL_COMMAND in *gw-watcher*) exec unshare -rm sh -c 'mount -t tmpfs none /proc && `+command+`';; esac; `+command)
	c := background(h.service(), "trap '' TERM; setsid sleep 7001 & sleep 7002 & sleep 7003")
	h.awaitSleepers(t, 3)
	c.cutOff(t, unconfirmed)
	h.awaitSleepers(t, 1)
}

func TestAProcessIDThatWentToAStrangerIsSpared(t *testing.T) {
	t.Parallel()
	h := openSSH(t)
	functions, _, _ := strings.Cut(watcherScript, "relay | serve")
	// The first sleep was not the one that started at tick 1. The second is the one that was watched.
	run(h.service(withoutShell), "sh", strings.NewReader(functions+`
		setsid sleep 7001 >/dev/null &
		taken="A:0:$!:1"
		setsid sleep 7002 >/dev/null &
		started $!
		taken="$taken B:0:$!:$start"
		sweep`)).want(t, 0, "")
	h.awaitSleepers(t, 1)
}

func TestAProcessIDThatMeansManyIsRefused(t *testing.T) {
	for _, text := range []string{"0", "1", "-7", "", "7 1"} {
		if pid, err := parsePID(text); err == nil {
			t.Errorf("%q is taken for %d", text, pid)
		}
	}
}
