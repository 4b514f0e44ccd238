package sshchannel

import (
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"gw/channels"
	"gw/channels/redact"
)

func TestACommandRunsOnceOnANewConnectionIfThePooledOneIsDead(t *testing.T) {
	t.Parallel()
	h := openSSH(t)
	network := newRelay(t, h.Address)
	s := h.service(network.between)
	run(s, "true", nil).want(t, 0, "")
	network.silent.Store(true)
	run(s, "echo ran >> $HOME/count; cat - $HOME/count", strings.NewReader("input\n")).want(t, 0, "input\nran\n")
	network.drop()
}

func TestAPacketOfTheLibrarysBufferSizeIsNotHeldForEver(t *testing.T) {
	near, far := net.Pipe()
	defer far.Close()
	w := newWire(near, func(err error) { t.Error(err) })
	sent, got := strings.Repeat("p", libraryBuffer), make([]byte, libraryBuffer)
	must(io.WriteString(w, sent))
	if must(io.ReadFull(far, got)); string(got) != sent {
		t.Error("the packet changed")
	}
}

// oddHost is a service without a shell, whose one session is served by serve.
func oddHost(t *testing.T, serve func(ssh.Channel, <-chan *ssh.Request)) *Service {
	key, config := newPair(), &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(key)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		_, offers, global, err := ssh.NewServerConn(must(listener.Accept()), config)
		go ssh.DiscardRequests(must(global, err))
		channel, requests, err := (<-offers).Accept()
		serve(channel, must(requests, err))
	}()
	c := &Config{Address: listener.Addr().String(), User: "test", Secret: "key", HostKey: KeyList{key.public()}, Shell: new(false)}
	return newService(t, c, channels.Secrets{"key": newPair().pem})
}

func TestWhatTheHostSaysInASignalOrAnErrorIsRedacted(t *testing.T) {
	c := run(oddHost(t, func(channel ssh.Channel, requests <-chan *ssh.Request) {
		_ = (<-requests).Reply(true, nil)
		_, _ = request(channel, "exit-signal", false, token)
		channel.Close()
	}), "die", nil)
	if c.want(t, 128, ""); c.Signal != redact.Marker {
		t.Errorf("the signal is %q", c.Signal)
	}
	wantError(t, run(openSSH(t, "ForceCommand echo no "+token+" >&2").service(), "true", nil).err, "(no "+redact.Marker+")")
}

// flood is endless input, which says when it has given more than a session's window holds.
type flood struct {
	given    int
	overflow chan struct{}
}

func (f *flood) Read(p []byte) (int, error) {
	if f.given += len(p); f.given > 2<<20 && !isClosed(f.overflow) {
		close(f.overflow)
	}
	return len(p), nil
}

func TestWithoutAShellABlockedSessionGetsKillBeforeItIsClosed(t *testing.T) {
	heard := make(chan []string, 1)
	deaf := oddHost(t, func(_ ssh.Channel, requests <-chan *ssh.Request) {
		var all []string
		for request := range requests {
			all = append(all, request.Type+" "+string(request.Payload[4:]))
			_ = request.Reply(true, nil)
		}
		heard <- all
	})
	input := &flood{overflow: make(chan struct{})}
	c := begin(deaf, "upload", channels.Streams{Input: input}, newControl())
	<-input.overflow
	c.cutOff(t, unconfirmed)
	if got := <-heard; !slices.Contains(got, "signal KILL") {
		t.Errorf("the host heard %q", got)
	}
}

func TestCommandsFitUnderASmallMaxSessions(t *testing.T) {
	t.Parallel()
	s := openSSH(t, "MaxSessions 3").service()
	for range 5 {
		var calls []*call
		for range 4 {
			calls = append(calls, background(s, "echo ran"))
		}
		for _, c := range calls {
			c.want(t, 0, "ran\n")
		}
	}
}

func TestIdleConnectionsPastTheLimitAreClosed(t *testing.T) {
	s := inProcess(t).service(withoutShell)
	s.LimitIdle(2)
	var reserved []*connection
	for range 3 * sessionsPerConnection {
		reserved = append(reserved, s.pool.acquire())
	}
	for _, c := range reserved {
		<-c.ready
		c.release()
	}
	<-reserved[len(reserved)-1].ctx.Done()
	if reserved[0].ctx.Err() != nil || reserved[sessionsPerConnection].ctx.Err() != nil {
		t.Error("a connection within the limit was closed")
	}
}
