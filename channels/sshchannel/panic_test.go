package sshchannel

import (
	"testing"

	"golang.org/x/crypto/ssh"

	"gw/channels"
)

// panicking is a stream that panics once the host's command is under way.
type panicking struct{ begun <-chan struct{} }

func (p panicking) Read([]byte) (int, error)    { <-p.begun; panic("injected") }
func (p panicking) Write(b []byte) (int, error) { return p.Read(b) }

func TestAPanicInAStreamStopsItsCommandAndNoOther(t *testing.T) {
	t.Parallel()
	h := openSSH(t)
	s := h.service()
	neighbour := background(s, "sleep 7001")
	for _, streamsOf := range []func(panicking) channels.Streams{
		func(p panicking) channels.Streams { return channels.Streams{Input: p} },
		func(p panicking) channels.Streams { return channels.Streams{Output: p} },
		func(p panicking) channels.Streams { return channels.Streams{Stderr: p} },
	} {
		begun := make(chan struct{})
		c := begin(s, "echo out; echo err >&2; sleep 7002", streamsOf(panicking{begun}), newControl())
		h.awaitSleepers(t, 2)
		close(begun)
		wantError(t, c.wait().err, "panic in")
		if c.RemoteStop != confirmed || c.Status != nil || h.sleepers() != 1 {
			t.Errorf("got %+v", c.Result)
		}
	}
	neighbour.cutOff(t, confirmed)
}

type panickingSigner struct{ ssh.Signer }

func (panickingSigner) PublicKey() ssh.PublicKey { panic("injected") }

func TestAPanicInThePoolEndsOneConnection(t *testing.T) {
	s := inProcess(t).service(withoutShell)
	key := s.pool.hops[0].key
	s.pool.hops[0].key = panickingSigner{}
	wantError(t, run(s, "true", nil).err, "panic in")
	s.pool.hops[0].key = key
	run(s, "true", nil).want(t, 0, "")
}
