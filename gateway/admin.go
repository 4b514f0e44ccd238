package gateway

import (
	"context"
	"fmt"
	"os"

	"google.golang.org/protobuf/types/known/timestamppb"

	"gw/channels/printable"
	"gw/gateway/config"
	gwv1 "gw/proto/gw/v1"
)

// maxLoggedProcesses bounds one report of ended processes.
const maxLoggedProcesses = 1000

// adminServer is the admin service. Gateway.guard has already checked the caller.
type adminServer struct {
	gwv1.UnimplementedAdminServiceServer
	g *Gateway
}

func callerOf(ctx context.Context) *gwv1.Caller { return peerOf(ctx).caller }

func (s *adminServer) GetStatus(context.Context, *gwv1.GetStatusRequest) (*gwv1.GetStatusResponse, error) {
	g, setup, runs := s.g, s.g.setup.Load(), s.g.runs.Summary()
	_, records := g.log.Checkpoint()
	status := &gwv1.GetStatusResponse{
		Version: g.options.Version, Pid: uint32(os.Getpid()), StartedAt: timestamppb.New(g.startedAt),
		Home: string(g.options.Home), Socket: g.actionSocket(),
		LockedDown: runs.LockedDown, ActiveRuns: uint32(runs.Active), InFlight: uint32(runs.InFlight),
		Approvals: uint32(len(g.approvals.list())), Records: records, LogBytes: uint64(g.log.Size()),
		Problems: g.problems(setup), PublicKey: g.log.Key().String(),
	}
	if g.proxy != nil {
		status.Proxy = g.proxy.address
	}
	for _, name := range setup.names {
		status.Services = append(status.Services, setup.services[name].info())
	}
	if g.fleet != nil {
		status.Nodes = g.fleet.Nodes()
	}
	return status, nil
}

// problems says what keeps the gateway from doing its job, each with its fix.
func (g *Gateway) problems(setup *setup) (problems []string) {
	if err := g.log.Err(); err != nil {
		problems = append(problems, fmt.Sprintf("the log cannot be written (%v), so every action is refused; free some space beside %s", err, g.options.Home))
	}
	if err := g.inTouch(); err != nil {
		problems = append(problems, err.Error())
	}
	if g.runs.Summary().LockedDown {
		problems = append(problems, "the gateway is locked down; `gw unlock` lets runs be created again")
	}
	if current, err := config.Load(g.options.Home.Config()); err != nil {
		problems = append(problems, "gw.toml has faults, so the daemon would not start again; `gw check` shows them")
	} else if current.Digest != setup.Digest {
		problems = append(problems, "gw.toml has changed since it was read; `gw reload` applies it")
	}
	if _, err := os.Stat(g.actionSocket()); err != nil {
		problems = append(problems, fmt.Sprintf("the action socket %s is gone; restart `gw serve`", g.actionSocket()))
	}
	if len(setup.services) == 0 {
		problems = append(problems, "no service is configured; `gw services add` adds one")
	}
	have := map[string]bool{}
	for _, secret := range g.secrets.List() {
		have[secret.GetName()] = true
	}
	for _, name := range setup.names {
		for _, secret := range setup.services[name].secretNames {
			if !have[secret] {
				problems = append(problems, fmt.Sprintf("service %s lacks its secret; run `gw secrets set %s`", name, secret))
			}
		}
	}
	return problems
}

func (s *adminServer) Reload(ctx context.Context, _ *gwv1.ReloadRequest) (*gwv1.ReloadResponse, error) {
	return s.g.Reload(ctx, callerOf(ctx))
}

func (s *adminServer) ReportProcesses(ctx context.Context, request *gwv1.ReportProcessesRequest) (*gwv1.ReportProcessesResponse, error) {
	report := request.GetReport()
	if id := report.GetRunId(); id != "" {
		if _, err := s.run(id); err != nil {
			return nil, err
		}
	}
	processes := report.GetProcesses()
	ended := &gwv1.ProcessesEnded{RunId: report.GetRunId(), Total: max(report.GetTotal(), uint32(len(processes))), By: callerOf(ctx)}
	for _, process := range processes[:min(len(processes), maxLoggedProcesses)] {
		process.Command = s.g.recordable(string(process.GetCommand()), maxLoggedName)
		process.RunId = printable.UTF8(s.g.recordable(process.GetRunId(), maxLoggedName))
		ended.Processes = append(ended.Processes, process)
	}
	return &gwv1.ReportProcessesResponse{}, s.g.record(&gwv1.Record{Event: &gwv1.Record_ProcessesEnded{ProcessesEnded: ended}})
}

func (s *adminServer) ListApprovals(_ *gwv1.ListApprovalsRequest, stream gwv1.AdminService_ListApprovalsServer) error {
	for _, approval := range s.g.approvals.list() {
		if err := stream.Send(&gwv1.ListApprovalsResponse{Approval: approval}); err != nil {
			return err
		}
	}
	return nil
}

func (s *adminServer) DecideApproval(ctx context.Context, request *gwv1.DecideApprovalRequest) (*gwv1.DecideApprovalResponse, error) {
	approval, err := s.g.decide(request.GetActionId(), request.GetApprove(), callerOf(ctx))
	return &gwv1.DecideApprovalResponse{Approval: approval}, err
}
