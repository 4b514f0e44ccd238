package action

import (
	"bytes"
	"errors"
	"io"
	"time"

	"gw/gateway/internal/chunks"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

const (
	// maxApprovalInput is the largest body or stdin that can be put before a person.
	maxApprovalInput = 3 << 20
	// dialoguePause is how long a dialogue's input may be silent before the question is asked.
	dialoguePause = 500 * time.Millisecond
)

// openStreams joins the input that came with the call to any that follows it.
func (a *action) openStreams() error {
	inline := a.call.Input
	if !a.flight.Hold(len(inline)) {
		return gwv1.Errorf(gwv1.Reason_REASON_OVERLOADED,
			"the limit is %d MiB in memory for a run's actions; stream the input, or retry when some have ended", runstate.MaxHeldPerRun>>20)
	}
	a.streams = a.call.Open(a.ctx)
	switch {
	case a.streams.Input == nil:
		a.holdInput(inline)
	case len(inline) > 0:
		a.streams.Input = io.MultiReader(bytes.NewReader(inline), a.streams.Input)
	}
	return nil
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
