package action

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"time"

	"gw/gateway/internal/chunks"
	"gw/gateway/internal/quota"
	gwv1 "gw/proto/gw/v1"
)

const (
	// maxApprovalInput is the largest body or stdin that can be put before a person.
	maxApprovalInput = 3 << 20
	// dialoguePause is how long a dialogue's input may be silent before the question is asked.
	dialoguePause = 500 * time.Millisecond
)

// An action pays for its goroutines, its upstream connection and narrow buffers. Wide ones, with an
// HTTP/2 window to match, are faster for a download, and it gets them while its run has memory to spare.
const (
	narrowMemory = 192 << 10
	wideMemory   = 3 << 20
	// heldCopies is how many times over the rules and a question keep the input that they read.
	heldCopies = 3
)

// Windowed is an Operation whose upstream may send so many bytes ahead of the caller, even if its streams are narrow.
type Windowed interface{ Window() int64 }

// openStreams charges the action to its run, and joins the input that came with the call to any that follows it.
func (a *action) openStreams() error {
	cost := quota.Cost{Descriptors: 1, Memory: narrowMemory}
	if operation, ok := a.call.Operation.(Windowed); ok {
		cost.Memory += operation.Window()
	}
	var refusal *gwv1.Error
	a.claim, refusal = a.path.ledger.Take(a.run, cost)
	if refusal != nil {
		return refusal
	}
	inline := a.call.Input
	a.streams = a.call.Open(a.ctx)
	a.streams.Narrow, a.streams.Reserve = !a.claim.Spare(wideMemory), a.reserve
	if a.streams.Input != nil {
		a.streams.Input = heldInput{a.streams.Input, a}
	}
	switch {
	case a.streams.Input == nil:
		a.holdInput(inline)
	case len(inline) > 0:
		a.streams.Input = io.MultiReader(bytes.NewReader(inline), a.streams.Input)
	}
	return nil
}

// reserve waits until the run may keep so many more bytes in memory.
func (a *action) reserve(bytes int) error {
	return cmp.Or(a.call.Claim, a.claim).Reserve(a.ctx, int64(bytes))
}

// heldInput pays for the input that is read before the channel has it, since that stays in memory.
type heldInput struct {
	source io.Reader
	action *action
}

func (h heldInput) Read(p []byte) (int, error) {
	n, err := h.source.Read(p)
	if !h.action.meters.watching.Load() {
		err = cmp.Or(h.action.reserve(heldCopies*n), err)
	}
	return n, err
}

// holdInput makes input that is wholly in memory the action's, so that it has a size and can be sent again.
func (a *action) holdInput(whole []byte) {
	a.streams.Input, a.streams.InputSize, a.streams.Rewind = nil, int64(len(whole)), nil
	if len(whole) > 0 {
		a.meters.input.hold(whole)
		a.streams.Input, a.streams.Rewind = &a.meters.input, a.meters.input.rewind
	}
}

// preview returns the input to show a person, and whether more follows. It stops soon after
// maxApprovalInput. Unless it does, the action's input is still whole afterwards.
func (a *action) preview(how Preview) (shown []byte, more bool, err error) {
	switch {
	case how == NoInput:
		return nil, true, nil
	case a.streams.Rewind != nil:
		return a.meters.input.held, false, nil
	case a.streams.Input == nil:
		return nil, false, nil
	}
	source := a.streams.Input
	rest := chunks.Read(a.ctx, func() ([]byte, error) {
		buffer := make([]byte, 32<<10)
		n, err := source.Read(buffer)
		return buffer[:n], err
	})
	for len(shown) <= maxApprovalInput {
		var silence <-chan time.Time
		if how == InputSoFar {
			silence = time.After(dialoguePause)
		}
		chunk, err := rest.Next(silence)
		shown = append(shown, chunk...)
		switch {
		case errors.Is(err, io.EOF):
			a.holdInput(shown)
			return shown, false, nil
		case errors.Is(err, chunks.ErrSilent):
			a.streams.Input = io.MultiReader(bytes.NewReader(shown), rest)
			return shown, true, nil
		case err != nil:
			return nil, false, err
		}
	}
	return shown, true, nil
}
