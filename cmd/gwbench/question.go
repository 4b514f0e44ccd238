package main

import (
	"context"
	"fmt"
	"time"

	gwv1 "gw/proto/gw/v1"
)

// questionRow times a question from its action's arrival until a watcher has it, and its approval until the reply.
func questionRow(b *bench) {
	a := b.newAPI(false)
	d := a.serve(b.newDaemon("", a.config()+`ask = ["api GET /small"]`+"\n"))
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	watch := must(d.Admin.WatchApprovals(ctx, &gwv1.WatchApprovalsRequest{}))
	send := d.newRun().unary()
	question := func() (asked *gwv1.Approval) {
		for asked == nil {
			asked = must(watch.Recv()).GetAsked()
		}
		return asked
	}
	// Each of a round's callers asks, and then the questions are approved in turn.
	for _, together := range []int{1, 10} {
		var shown, answered series
		for range b.scaled(200/together) + 1 {
			start, done := time.Now(), make(chan error, together)
			for range together {
				go func() { done <- send(small) }()
			}
			waiting := make([]*gwv1.Approval, together)
			for i := range waiting {
				waiting[i] = question()
			}
			seen := time.Now()
			for _, asked := range waiting {
				must(d.Admin.DecideApproval(ctx, &gwv1.DecideApprovalRequest{ActionId: asked.GetShortId(), Approve: true}))
				check(<-done)
			}
			shown, answered = append(shown, seen.Sub(start).Seconds()), append(answered, time.Since(seen).Seconds()/float64(together))
		}
		b.report(line{what: fmt.Sprintf("%d at once: from their arrival until a watcher has every question", together), unit: milliseconds, gw: shown[1:], target: atMost(0.2)})
		b.report(line{what: "from an approval until its caller has the reply", unit: milliseconds, gw: answered[1:]})
	}
}
