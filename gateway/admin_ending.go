package gateway

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"gw/audit"
	"gw/channels/printable"
	"gw/gateway/home"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

const (
	// endingPatience bounds the wait for a disk that hangs. The runs have ended by then regardless.
	endingPatience = 20 * time.Second
	maxNamedStops  = 1000
)

func (s *adminServer) FinishRun(ctx context.Context, request *gwv1.FinishRunRequest) (*gwv1.FinishRunResponse, error) {
	run, err := s.run(request.GetRunId())
	if err != nil {
		return nil, err
	}
	ending, err := s.g.report(ctx, s.g.runs.End(runstate.Order{Cause: gwv1.EndCause_END_CAUSE_FINISH, By: callerOf(ctx)}, run))
	return &gwv1.FinishRunResponse{Ending: ending}, err
}

// finishNotedRuns ends the runs whose commands exited while the gateway was down.
func (g *Gateway) finishNotedRuns(ctx context.Context) error {
	entries, err := os.ReadDir(string(g.options.Home))
	for _, entry := range entries {
		id, noted := strings.CutPrefix(entry.Name(), home.FinishedPrefix)
		if !noted {
			continue
		}
		run, err := g.runs.ByID(id)
		if err != nil {
			return err
		}
		// The note stays until the log has the ending.
		if run == nil || g.runs.End(runstate.Order{Cause: gwv1.EndCause_END_CAUSE_FINISH}, run).Wait(ctx) == nil {
			_ = os.Remove(g.options.Home.Path(entry.Name()))
		}
	}
	return err
}

func (s *adminServer) ExpireRuns(ctx context.Context, request *gwv1.ExpireRunsRequest) (*gwv1.ExpireRunsResponse, error) {
	order := runstate.Order{Cause: gwv1.EndCause_END_CAUSE_EXPIRE, Note: s.g.recordable(request.GetReason(), maxLoggedRefusal), By: callerOf(ctx)}
	if request.GetAll() {
		ending, err := s.g.expireAll(ctx, order)
		return &gwv1.ExpireRunsResponse{Ending: ending}, err
	}
	if len(request.GetRunIds()) == 0 {
		return nil, status.Error(codes.InvalidArgument, "name the runs to expire, or set all")
	}
	// In an incident, one mistyped ID must not keep the other runs alive.
	var runs []*runstate.Run
	var unknown []string
	var firstErr, stale error
	for _, id := range request.GetRunIds() {
		switch run, err := s.run(id); {
		case gwv1.ReasonOf(err) == gwv1.Reason_REASON_FLEET_UNREACHABLE:
			stale = err // The run may well exist.
		case err != nil:
			unknown, firstErr = append(unknown, printable.UTF8(s.g.recordable(id, maxLoggedName))), cmp.Or(firstErr, err)
		case !slices.Contains(runs, run):
			runs = append(runs, run)
		}
	}
	if len(runs) == 0 {
		return nil, cmp.Or(stale, firstErr)
	}
	ending, err := s.g.report(ctx, s.g.runs.End(order, runs...))
	ending.UnknownRunIds = unknown
	noteLeftOut(ending, stale)
	return &gwv1.ExpireRunsResponse{Ending: ending}, err
}

func (s *adminServer) Lockdown(ctx context.Context, request *gwv1.LockdownRequest) (*gwv1.LockdownResponse, error) {
	ending, err := s.g.report(ctx, s.g.runs.Lockdown(s.g.recordable(request.GetReason(), maxLoggedRefusal), callerOf(ctx)))
	return &gwv1.LockdownResponse{Ending: ending}, err
}

func (s *adminServer) Unlock(ctx context.Context, _ *gwv1.UnlockRequest) (*gwv1.UnlockResponse, error) {
	return &gwv1.UnlockResponse{}, s.g.authority().Unlock(callerOf(ctx))
}

// report waits until an ending is complete, and says what it did.
func (g *Gateway) report(ctx context.Context, ending *runstate.Ending) (*gwv1.Ending, error) {
	report := &gwv1.Ending{CutOff: uint32(ending.CutOff)}
	if g.fleet != nil {
		g.spread(ending, report)
	}
	patience, cancel := context.WithTimeout(ctx, endingPatience)
	defer cancel()
	if err := ending.Wait(patience); err != nil {
		report.NotRecorded = err.Error()
	}
	// Sorted apart, because a wait that was given up still reads the ending.
	for _, run := range slices.SortedFunc(slices.Values(ending.Runs), func(a, b *runstate.Run) int { return a.CreatedAt().Compare(b.CreatedAt()) }) {
		shown, err := g.showRun(run)
		if err == nil && shown.GetCounts().GetUnconfirmedStops() > 0 {
			err = g.nameUnconfirmedStops(ctx, run.ID(), report)
		}
		if err != nil {
			return report, err
		}
		report.Runs = append(report.Runs, shown)
	}
	return report, nil
}

func (g *Gateway) nameUnconfirmedStops(ctx context.Context, runID string, report *gwv1.Ending) error {
	stopped := []gwv1.Outcome{gwv1.Outcome_OUTCOME_CUT_OFF, gwv1.Outcome_OUTCOME_FAILED, gwv1.Outcome_OUTCOME_UNKNOWN}
	return g.log.Actions(ctx, &gwv1.ListActionsRequest{RunId: runID, Outcomes: stopped}, func(logged *gwv1.LoggedAction) error {
		if logged.GetEnd().GetActionEnded().GetRemoteStop() == gwv1.RemoteStop_REMOTE_STOP_UNCONFIRMED && len(report.UnconfirmedStops) < maxNamedStops {
			info := audit.Info(logged)
			info.Target = printable.UTF8(g.recordable(info.GetTarget(), maxLoggedName))
			report.UnconfirmedStops = append(report.UnconfirmedStops, info)
		}
		return nil
	})
}
