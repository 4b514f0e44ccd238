package sshadapter

import (
	"sync"
	"time"

	"gw/gateway/internal/action"
	gwv1 "gw/proto/gw/v1"
)

// reportDelay is the longest that a copied file's record is held.
const reportDelay = 5 * time.Millisecond

// heldReport keeps a copied file's record until the next step, so that the two share a commit. Otherwise the step
// would first sit out the record's own. Nothing waits for such a record, and it admits nothing.
type heldReport struct {
	control action.Control

	mu    sync.Mutex
	step  *gwv1.ActionStep
	timer *time.Timer
}

func (h *heldReport) hold(step *gwv1.ActionStep) {
	h.send()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.step, h.timer = step, time.AfterFunc(reportDelay, func() { h.control.Contain(h.send) })
}

// send must be called before each step, and before the action ends.
func (h *heldReport) send() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if step := h.step; step != nil {
		h.step = nil
		h.timer.Stop()
		h.control.Report(step)
	}
}
