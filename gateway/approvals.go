package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"gw/gateway/internal/wire"
	gwv1 "gw/proto/gw/v1"
)

const (
	// maxApprovalInput is the largest body or stdin that can be put before a person.
	maxApprovalInput = 3 << 20
	// maxApprovalsPerRun keeps one run from burying the others' questions.
	maxApprovalsPerRun = 32
	// stdinPatience is how long stdin may be silent before it is taken for one side of a dialogue.
	stdinPatience = 500 * time.Millisecond
)

// approvals are the actions that wait for a person.
type approvals struct {
	mu      sync.Mutex
	waiting map[string]*question
	perRun  map[string]int
}

type question struct {
	// approval is nil until the question has been recorded.
	approval *gwv1.Approval
	// answer gets nil for an approval, and otherwise the refusal.
	answer chan error
}

// awaitApproval reads the action's input, so that a person sees all that will be sent, and asks.
func (a *action) awaitApproval(p *plan) error {
	shown := &gwv1.Approval{}
	if p.httpRequest != nil {
		for _, name := range slices.Sorted(maps.Keys(p.httpRequest.Header)) {
			for _, value := range p.httpRequest.Header[name] {
				shown.Headers = append(shown.Headers, &gwv1.Header{Name: name, Value: a.g.cleanText(value)})
			}
		}
	}
	var err error
	switch {
	case p.request.IsSSHPush():
		// The question waits until git has named its refs.
		return nil
	case len(p.request.Pushed) > 0:
		shown.MoreInput = true
	case a.streams.Rewind != nil:
		shown.Input = a.meters.input.held
	case a.streams.Input != nil:
		shown.Input, shown.MoreInput, err = a.readAhead(p.request.Channel == gwv1.Channel_CHANNEL_SSH)
	}
	if len(shown.GetInput()) > maxApprovalInput {
		return invalid("the rule %q asks a person, who can be shown at most %d MiB of input; send less, or have it allowed", p.decision.Rule, maxApprovalInput>>20)
	}
	if err != nil {
		return err
	}
	shown.Input = a.g.redactor.Bytes(shown.GetInput())
	if err := a.ask(p, shown); err != nil {
		return err
	}
	a.approvedFor = p.service
	return nil
}

// readAhead reads a streamed input into memory, and leaves the action's input as it was. The stdin of
// a dialogue has no end before the command answers, so there it stops at a silence and reports more.
func (a *action) readAhead(dialogue bool) (read []byte, more bool, err error) {
	source := a.streams.Input
	chunks := readChunks(a.ctx, func() ([]byte, error) {
		buffer := make([]byte, 32<<10)
		n, err := source.Read(buffer)
		return buffer[:n], err
	})
	for len(read) <= maxApprovalInput {
		var silence <-chan time.Time
		if dialogue {
			silence = time.After(stdinPatience)
		}
		chunk, err := chunks.next(silence)
		read = append(read, chunk...)
		switch {
		case errors.Is(err, io.EOF):
			a.holdInput(read)
			return read, false, nil
		case errors.Is(err, errSilent):
			a.streams.Input = io.MultiReader(bytes.NewReader(read), chunks)
			return read, true, nil
		case err != nil:
			return nil, false, err
		}
	}
	return read, true, nil
}

// ask holds the action until a person answers, the wait times out, or the action is cut off.
func (a *action) ask(p *plan, shown *gwv1.Approval) error {
	g, id := a.g, a.id.String()
	if refusal := a.flight.MayAsk(p.profile.MaxActions); refusal != nil {
		return refusal
	}
	q, err := g.approvals.open(id, a.run.ID())
	if err != nil {
		return err
	}
	defer g.approvals.close(id, a.run.ID())

	timeout, now := p.setup.ApprovalTimeout, g.now()
	shown.ActionId, shown.RunId, shown.Service, shown.Rule = id, a.run.ID(), p.request.Service, p.decision.Rule
	shown.AskedAt, shown.ExpiresAt = gwv1.Timestamp(now), gwv1.Timestamp(now+int64(timeout))
	shown.Target = cmp.Or(p.decision.Command, p.request.Method+" "+p.request.Target)
	shown.Target = g.cleanText(shown.GetTarget())
	for _, detail := range p.request.Details() {
		shown.Details = append(shown.Details, g.cleanText(detail))
	}
	// A small compressed body can name megabytes of fields, and one question that no client accepts would hide the rest.
	if proto.Size(shown) > maxUnaryResult {
		return invalid("the rule %q asks a person, who can be shown at most %d MiB; send less, or have it allowed", p.decision.Rule, wire.MaxMessage>>20)
	}

	// A copy, because a push's start record already holds the attempt.
	attempt := proto.CloneOf(a.attempt)
	attempt.Rule = p.decision.Rule
	a.describe(attempt, maxLoggedRefusal)
	if err := g.record(&gwv1.Record{Event: &gwv1.Record_ApprovalRequested{ApprovalRequested: &gwv1.ApprovalRequested{Attempt: attempt}}}); err != nil {
		return err
	}
	g.approvals.mu.Lock()
	q.approval = shown
	g.approvals.mu.Unlock()
	g.events.approvalWaits(attempt)

	select {
	case refusal := <-q.answer:
		return refusal
	case <-time.After(timeout):
		return gwv1.Errorf(gwv1.Reason_REASON_APPROVAL_DENIED, "nobody ran `gw approvals approve` within %s; try again when someone can", timeout)
	case <-a.ctx.Done():
		return context.Cause(a.ctx)
	}
}

func (s *approvals) open(actionID, runID string) (*question, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting, s.perRun = map[string]*question{}, map[string]int{}
	}
	if s.perRun[runID] >= maxApprovalsPerRun {
		return nil, gwv1.Errorf(gwv1.Reason_REASON_OVERLOADED, "the limit is %d actions of a run waiting for approval; retry when some have been answered", maxApprovalsPerRun)
	}
	s.perRun[runID]++
	s.waiting[actionID] = &question{answer: make(chan error, 1)}
	return s.waiting[actionID], nil
}

func (s *approvals) close(actionID, runID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.waiting, actionID)
	if s.perRun[runID]--; s.perRun[runID] == 0 {
		delete(s.perRun, runID)
	}
}

// list returns what waits, oldest first.
func (s *approvals) list() (list []*gwv1.Approval) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(s.waiting)) {
		if approval := s.waiting[id].approval; approval != nil {
			list = append(list, approval)
		}
	}
	return list
}

// decide answers one question, once. An approval counts only if it was recorded.
func (g *Gateway) decide(actionID string, approve bool, by *gwv1.Caller) (*gwv1.Approval, error) {
	g.approvals.mu.Lock()
	q := g.approvals.waiting[actionID]
	if q == nil || q.approval == nil {
		g.approvals.mu.Unlock()
		return nil, fmt.Errorf("no action %q waits for approval; `gw approvals list` shows those that do", actionID)
	}
	delete(g.approvals.waiting, actionID)
	g.approvals.mu.Unlock()

	id := uuid.MustParse(actionID)
	decided := &gwv1.ApprovalDecided{ActionId: id[:], RunId: q.approval.GetRunId(), Approved: approve, By: by}
	err := g.record(&gwv1.Record{Event: &gwv1.Record_ApprovalDecided{ApprovalDecided: decided}})
	if approve {
		q.answer <- err
	} else {
		q.answer <- gwv1.Errorf(gwv1.Reason_REASON_APPROVAL_DENIED, "a person refused this action; do not repeat it")
	}
	return q.approval, err
}
