package fleettest

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"
)

// Relay forwards TCP to one address. While Cut is set it forwards nothing and closes nothing, like a dead link.
type Relay struct {
	Address string
	Cut     atomic.Bool
}

// NewRelay starts a relay that stops with the test.
func NewRelay(t testing.TB, to string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &Relay{Address: listener.Addr().String()}
	t.Cleanup(func() {
		r.Cut.Store(false)
		listener.Close()
	})
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", to)
			if err != nil {
				near.Close()
				continue
			}
			go r.forward(near, far)
			go r.forward(far, near)
		}
	}()
	return r
}

func (r *Relay) forward(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		for r.Cut.Load() {
			time.Sleep(10 * time.Millisecond)
		}
		if _, unsent := to.Write(buffer[:n]); err != nil || unsent != nil {
			return
		}
	}
}
