package sshchannel

import (
	"bytes"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gw/channels"
)

// relay stands between gw and a host, so that a test can break or silence the network.
type relay struct {
	address string
	silent  atomic.Bool // for the connections that were made before
	garbled atomic.Bool
	mu      sync.Mutex
	conns   []net.Conn
}

func newRelay(t *testing.T, to string) *relay {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	r := &relay{address: listener.Addr().String()}
	t.Cleanup(func() {
		listener.Close()
		r.drop()
	})
	pass := func(to, from net.Conn, exempt bool) {
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			if n > 0 && r.garbled.Load() {
				buffer[n-1] ^= 1
			}
			if exempt || !r.silent.Load() {
				if _, _ = to.Write(buffer[:n]); err != nil {
					to.Close()
				}
			}
			if err != nil {
				return
			}
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far := must(net.Dial("tcp", to))
			r.mu.Lock()
			r.conns = append(r.conns, near, far)
			r.mu.Unlock()
			exempt := r.silent.Load()
			go pass(near, far, exempt)
			go pass(far, near, exempt)
		}
	}()
	return r
}

func (r *relay) drop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		conn.Close()
	}
}

func (r *relay) between(c *Config) { c.Address = r.address }

func TestADeadConnectionIsReplacedButACommandNeverRunsTwice(t *testing.T) {
	t.Parallel()
	h := openSSH(t)
	network := newRelay(t, h.Address)
	s := h.service(network.between)
	run(s, "true", nil).want(t, 0, "")
	network.drop()
	run(s, "echo again", nil).want(t, 0, "again\n")

	lost := background(s, "echo once >> $HOME/count; sleep 7001")
	h.awaitSleepers(t, 1)
	network.drop()
	if wantError(t, lost.wait().err, "may have run"); !lost.Sent || lost.RemoteStop != unconfirmed {
		t.Errorf("%+v", lost.Result)
	}
	// The host stops it all the same, as it does when the gateway is killed.
	h.awaitSleepers(t, 0)
	if count := must(os.ReadFile(h.dir + "/count")); !bytes.Equal(count, []byte("once\n")) {
		t.Errorf("ran %q", count)
	}
}

func TestAnEndedRunSendsNoCommand(t *testing.T) {
	t.Parallel()
	h, ended := openSSH(t), errors.New("the run ended")
	s := h.service()
	// The run ends before each of the checks on the way in turn.
	for allowed := range 3 {
		l, checks := newControl(), atomic.Int32{}
		l.check = func() error {
			if int(checks.Add(1)) > allowed {
				return ended
			}
			return nil
		}
		if c := begin(s, "touch $HOME/ran", channels.Streams{}, l).wait(); !errors.Is(c.err, ended) {
			t.Errorf("after %d checks: %v", allowed, c.err)
		}
	}
	run(s, "sleep 0.1; ls $HOME | grep -c ^ran", nil).want(t, 1, "0\n")
}

func TestAHostThatIsDownSendsNothing(t *testing.T) {
	h := inProcess(t)
	c := run(h.service(func(c *Config) { c.Address = "127.0.0.1:1" }), "true", nil)
	if wantError(t, c.err, "refused", "check the address"); c.Sent {
		t.Error("counted as sent")
	}
}

func TestACutAtAnyMomentLeavesNothing(t *testing.T) {
	t.Parallel()
	h := openSSH(t)
	s := h.service()
	run(s, "true", nil).want(t, 0, "")
	for i := range 30 {
		c := background(s, "sleep 7001; true")
		time.Sleep(time.Duration(i) * 300 * time.Microsecond)
		if c.cancel(); c.wait().RemoteStop == unconfirmed {
			t.Errorf("cut %d was not confirmed", i)
		}
	}
	if left := h.sleepers(); left != 0 {
		t.Errorf("%d are left", left)
	}
}

func TestWithTheNetworkCutTheHostStopsTheCommandAtItsExtendedDeadline(t *testing.T) {
	t.Parallel()
	h := openSSH(t)
	network := newRelay(t, h.Address)
	s := h.service(network.between)
	lasting, brief := newControl(), newControl()
	kept, doomed := begin(s, "sleep 7009; true", channels.Streams{}, lasting), begin(s, stubborn, channels.Streams{}, brief)
	h.awaitSleepers(t, 5)
	tell := func(l *control, ttl time.Duration) {
		l.move(ttl)
		deadline, _ := l.Deadline()
		eventually(t, "the host has been told", func() bool {
			s.pool.mu.Lock()
			conn := s.pool.open[0]
			s.pool.mu.Unlock()
			<-conn.ready
			w := conn.watcher
			w.mu.Lock()
			defer w.mu.Unlock()
			return w.timers[deadline.UnixNano()]
		})
	}
	tell(lasting, 3*time.Second)
	tell(lasting, time.Hour)
	tell(brief, 4*time.Second)
	// Its answer shows that all before it has crossed the network.
	run(s, "true", nil).want(t, 0, "")
	network.silent.Store(true)

	h.awaitSleepers(t, 1)
	kept.cancel()
	doomed.cutOff(t, unconfirmed)
	kept.cutOff(t, unconfirmed)
	network.drop()
}

func TestWithoutAShellAStopIsNeverCalledConfirmed(t *testing.T) {
	t.Parallel()
	h := openSSH(t)
	c := background(h.service(withoutShell), "sleep 7001; true")
	h.awaitSleepers(t, 1)
	c.cutOff(t, unconfirmed)
}

// sshd sends the exit status as soon as the shell has exited, ahead of output that is still to come.
func TestOutputThatBreaksAfterTheExitStatusIsNotWhole(t *testing.T) {
	t.Parallel()
	h := openSSH(t)
	network := newRelay(t, h.Address)
	c := background(h.service(network.between), "(sleep 0.2; touch $HOME/exited; until [ -e $HOME/go ]; do sleep 0.02; done; echo late) &")
	eventually(t, "the shell has exited", func() bool {
		_, err := os.Stat(h.dir + "/exited")
		return err == nil
	})
	network.garbled.Store(true)
	writeFile(t, h.dir, "go", "")
	wantError(t, c.wait().err, "may have run")
}

func TestKillingTheHostsSleepsDoesNotDisarmTheDeadline(t *testing.T) {
	t.Parallel()
	h, l := openSSH(t), newControl()
	l.move(5 * time.Second)
	// In the host's own PID namespace. The context never ends, so only the host's timer can stop this.
	begin(h.service(), "until pkill -x sleep; do :; done; tail -f /dev/null", channels.Streams{}, l).want(t, 143, "")
}

// signalling is an output that says when it has first been written to.
type signalling struct {
	bytes.Buffer
	written chan struct{}
}

func (s *signalling) Write(p []byte) (int, error) {
	if s.Len() == 0 {
		close(s.written)
	}
	return s.Buffer.Write(p)
}

func TestOutputThatIsCutInsideASecretGivesNoneOfIt(t *testing.T) {
	t.Parallel()
	output := &signalling{written: make(chan struct{})}
	c := begin(openSSH(t).service(), "printf 'key: "+token[:len(token)-1]+"'; sleep 7001", channels.Streams{Output: output}, newControl())
	<-output.written
	if c.cutOff(t, confirmed); output.String() != "key: " {
		t.Errorf("got %q", output)
	}
}
