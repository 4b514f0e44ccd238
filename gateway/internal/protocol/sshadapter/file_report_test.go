package sshadapter

import (
	"testing"
	"testing/synctest"
	"time"

	"gw/gateway/internal/action"
	gwv1 "gw/proto/gw/v1"
)

// reports is a Control that notes the targets that it is given.
type reports struct {
	action.Control
	targets chan string
}

func (reports) Contain(f func())               { f() }
func (r reports) Report(step *gwv1.ActionStep) { r.targets <- string(step.GetTarget()) }

func TestAHeldReportIsSentOnceAndInOrderWithoutANextStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan string, 10)
		h := heldReport{control: reports{targets: sent}}
		h.hold(&gwv1.ActionStep{Target: []byte("a")})
		h.hold(&gwv1.ActionStep{Target: []byte("b")})
		began := time.Now()
		if got := <-sent + <-sent; got != "ab" || time.Since(began) != reportDelay {
			t.Errorf("sent %q after %v", got, time.Since(began))
		}
		if h.send(); len(sent) > 0 {
			t.Errorf("sent %q again", <-sent)
		}
	})
}
