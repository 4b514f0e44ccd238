package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"gw/audit/query"
	"gw/channels/printable"
	"gw/cmd/gw/internal/review"
	"gw/gateway/config"
	gwv1 "gw/proto/gw/v1"
)

func newLogCommand(a *app) *cobra.Command {
	command := a.withJSON(&cobra.Command{
		Use:     "log",
		Short:   "Print the log's actions, one a line, in the order in which they began",
		Example: "  gw audit log --run run-7f3c\n  gw audit log --after-expiry\n  gw audit log --service github --since 2h --json",
		Args:    cobra.NoArgs,
	})
	request := withActionFilters(command)
	follow := command.Flags().BoolP("follow", "f", false, "go on with each action that ends or is refused")
	flags := a.withLog(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		filters, err := request()
		if err != nil {
			return err
		}
		filters.Follow = *follow
		return flags.reading(func(ctx context.Context, log review.Reader, _ []string) error {
			return a.printActions(ctx, log, filters)
		})(command, args)
	}
	return command
}

// withActionFilters gives a command the flags that narrow the log, and returns what reads them.
func withActionFilters(command *cobra.Command) func() (*gwv1.ListActionsRequest, error) {
	request, flags := &gwv1.ListActionsRequest{Labels: map[string]string{}}, command.Flags()
	flags.StringVar(&request.RunId, "run", "", "only the run with this `ID`")
	flags.StringVar(&request.Service, "service", "", "only the service of this `NAME`")
	flags.StringVar(&request.Secret, "secret", "", "only actions that used the secret of this `NAME`")
	flags.BoolVar(&request.AfterExpiry, "after-expiry", false, "only attempts made after their run ended")
	flags.Var(labelsFlag(request.Labels), "label", "only runs with the label `K=V` (repeatable)")
	outcomes := flags.StringSlice("outcome", nil, "only these outcomes: ok, failed, refused, cut_off, unknown, running")
	refused := flags.Bool("refused", false, "the same as --outcome refused")
	since := flags.String("since", "", "only from this `TIME` on: 2h or 7d ago, a date in UTC, or RFC 3339")
	until := flags.String("until", "", "only before this `TIME`; a date includes that day")
	return func() (_ *gwv1.ListActionsRequest, err error) {
		if flags.Changed("run") && request.RunId == "" {
			return nil, usageError("--run is empty; give a run's ID, or leave it out for every run")
		}
		if *refused {
			*outcomes = append(*outcomes, "refused")
		}
		for _, word := range *outcomes {
			outcome, ok := gwv1.ParseWord[gwv1.Outcome](word)
			if !ok {
				return nil, usageError(fmt.Sprintf("there is no outcome %q; use ok, failed, refused, cut_off, unknown or running", word))
			}
			request.Outcomes = append(request.Outcomes, outcome)
		}
		if request.Since, err = parseMoment(*since, 0); err == nil {
			request.Until, err = parseMoment(*until, 24*time.Hour)
		}
		return request, err
	}
}

// parseMoment reads a time as users give it. A bare date means intoDay after its midnight.
func parseMoment(text string, intoDay time.Duration) (*timestamppb.Timestamp, error) {
	if text == "" {
		return nil, nil
	}
	if ago, err := config.ParseDuration(strings.TrimPrefix(text, "-")); err == nil {
		return timestamppb.New(time.Now().Add(-ago)), nil
	}
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return timestamppb.New(day.Add(intoDay)), nil
	}
	if moment, err := time.Parse(time.RFC3339Nano, strings.Replace(strings.ToUpper(text), " ", "T", 1)); err == nil {
		return timestamppb.New(moment), nil
	}
	return nil, usageError(fmt.Sprintf("%q is not a time; write 2h, 7d, 2026-03-01 or 2026-03-01T09:30:00Z", text))
}

func (a *app) printActions(ctx context.Context, log review.Reader, request *gwv1.ListActionsRequest) error {
	t, rows := newTable(), 0
	err := log.Actions(ctx, request, func(action *gwv1.LoggedAction) error {
		if rows++; a.json {
			return printJSON(newLoggedActionJSON(action))
		}
		headings, cells := actionRow(action, request.AfterExpiry)
		if rows == 1 {
			t.row(padded(headings, request.Follow)...)
		}
		if t.row(padded(cells, request.Follow)...); request.Follow || rows%4096 == 0 {
			return t.flush()
		}
		return nil
	})
	if err == nil && rows == 0 && request.RunId != "" {
		// A mistyped ID must not read as a run that did nothing.
		if _, err = log.Run(ctx, request.RunId); gwv1.ReasonOf(err) == gwv1.Reason_REASON_UNKNOWN_RUN {
			return fmt.Errorf("the log has no run %q; `gw runs list` shows its runs", request.RunId)
		}
	}
	if err == nil && rows == 0 && !a.json {
		fmt.Fprintln(os.Stderr, "No action matches.")
	}
	return errors.Join(t.flush(), err)
}

// padded keeps the columns of a row that is printed alone roughly in line with the next.
func padded(cells []string, alone bool) []string {
	if alone {
		for i, width := range []int{24, 24, 12, 8, 16, 10} {
			cells[i] = fmt.Sprintf("%-*s", width, cmp.Or(cells[i], "-"))
		}
	}
	return cells
}

func actionRow(action *gwv1.LoggedAction, afterExpiry bool) (headings, cells []string) {
	const milliseconds = "2006-01-02T15:04:05.000Z"
	info, caller := query.Info(action), query.Attempt(action).GetCaller()
	started, ended := info.StartedAt.AsTime().Format(milliseconds), ""
	if afterExpiry {
		process := gwv1.Word(caller.GetDoor())
		if caller != nil && caller.Uid != nil {
			process = fmt.Sprintf("uid %d", caller.GetUid())
		}
		if pid := caller.GetPid(); pid != 0 {
			process = fmt.Sprintf("pid %d, %s", pid, process)
		}
		late := ""
		if action.RunEndedAt != 0 {
			late = time.Duration(action.First.Time - action.RunEndedAt).Round(time.Millisecond).String()
		}
		return []string{"TRIED", "AFTER THE END", "RUN", "BY", "REASON", "SERVICE", "TARGET"},
			[]string{started, late, info.RunId, process, info.Reason, info.Service, info.Target}
	}
	if info.EndedAt != nil {
		ended = info.EndedAt.AsTime().Format(milliseconds)
	}
	result := info.Reason
	if info.Status != nil && result == "" {
		result = strconv.Itoa(int(info.GetStatus()))
	}
	if info.RemoteStop != "" {
		result = strings.TrimPrefix(result+", stop "+info.RemoteStop, ", ")
	}
	if steps := query.StepsText(action); steps != "" {
		info.Target += " [" + printable.UTF8([]byte(steps)) + "]"
	}
	return []string{"STARTED", "ENDED", "RUN", "OUTCOME", "RESULT", "SERVICE", "TARGET"},
		[]string{started, ended, info.RunId, info.Outcome, result, info.Service, info.Target}
}

type loggedActionJSON struct {
	ActionID   string     `json:"action_id"`
	RunID      string     `json:"run_id"`
	Channel    string     `json:"channel"`
	Service    string     `json:"service"`
	Target     string     `json:"target"`
	Outcome    string     `json:"outcome"`
	Status     *int32     `json:"status"`
	Reason     string     `json:"reason"`
	Rule       string     `json:"rule"`
	Effect     string     `json:"effect"`
	StartedAt  *time.Time `json:"started_at"`
	EndedAt    *time.Time `json:"ended_at,omitempty"`
	RunEndedAt *time.Time `json:"run_ended_at,omitempty"`
	Seq        uint64     `json:"seq"`
	Door       string     `json:"door,omitempty"`
	UID        *uint32    `json:"uid,omitempty"`
	PID        uint32     `json:"pid,omitempty"`
	RequestID  string     `json:"request_id,omitempty"`
	Trace      string     `json:"traceparent,omitempty"`
	Secret     string     `json:"secret,omitempty"`
	Version    uint64     `json:"secret_version,omitempty"`
	Attempts   uint32     `json:"attempts,omitempty"`
	RemoteStop string     `json:"remote_stop,omitempty"`
	Detail     string     `json:"detail,omitempty"`
	Steps      []stepJSON `json:"steps,omitempty"`
	MoreSteps  bool       `json:"more_steps,omitempty"`
	Usage      *usageJSON `json:"usage,omitempty"`
}

type stepJSON struct {
	At     *time.Time `json:"at"`
	Seq    uint64     `json:"seq"`
	Target string     `json:"target"`
	Rule   string     `json:"rule,omitempty"`
	Reason string     `json:"reason,omitempty"`
	Pushed []refJSON  `json:"pushed,omitempty"`
}

type refJSON struct {
	Ref   string `json:"ref"`
	OldID string `json:"old_id"`
	NewID string `json:"new_id"`
}

type usageJSON struct {
	Model     string `json:"model"`
	Input     uint64 `json:"input_tokens"`
	Cached    uint64 `json:"cached_tokens"`
	Output    uint64 `json:"output_tokens"`
	Estimated bool   `json:"estimated,omitempty"`
}

func newStepJSON(record *gwv1.Record) stepJSON {
	step := record.GetActionStep()
	return stepJSON{
		At: jsonTime(gwv1.Timestamp(record.Time)), Seq: record.Seq, Target: printable.UTF8(step.GetTarget()), Rule: step.GetRule(), Reason: gwv1.Word(step.GetReason()),
		Pushed: each(step.GetPushed(), func(ref *gwv1.RefUpdate) refJSON { return refJSON{printable.UTF8(ref.Ref), ref.OldId, ref.NewId} }),
	}
}

func newLoggedActionJSON(action *gwv1.LoggedAction) loggedActionJSON {
	info, attempt, started := query.Info(action), query.Attempt(action), action.First.GetActionStarted()
	out := loggedActionJSON{
		ActionID: info.ActionId, RunID: info.RunId, Channel: info.Channel, Service: info.Service, Target: info.Target,
		Outcome: info.Outcome, Status: info.Status, Reason: info.Reason, Rule: info.Rule, Effect: info.Effect,
		StartedAt: jsonTime(info.StartedAt), EndedAt: jsonTime(info.EndedAt), Seq: action.First.Seq,
		RequestID: info.RequestId, Trace: attempt.GetTraceparent(), Secret: started.GetSecret(), Version: started.GetSecretVersion(),
		Attempts: action.End.GetActionEnded().GetAttempts(), RemoteStop: info.RemoteStop, Detail: info.Detail,
		Steps: each(action.Steps, newStepJSON), MoreSteps: action.MoreSteps,
	}
	if usage := action.End.GetActionEnded().GetUsage(); usage != nil {
		out.Usage = &usageJSON{printable.UTF8(usage.Model), usage.InputTokens, usage.CachedTokens, usage.OutputTokens, usage.Estimated}
	}
	if caller := attempt.GetCaller(); caller != nil {
		out.Door, out.UID, out.PID = gwv1.Word(caller.Door), caller.Uid, caller.Pid
	}
	if action.RunEndedAt != 0 {
		out.RunEndedAt = jsonTime(gwv1.Timestamp(action.RunEndedAt))
	}
	return out
}

func newRecordsCommand(a *app) *cobra.Command {
	command := a.withJSON(&cobra.Command{
		Use:     "records",
		Short:   "Print every record in full, as JSON: runs, secrets, configs and approvals too",
		Example: "  gw audit records | jq 'select(.secret_changed)'",
		Args:    cobra.NoArgs,
	})
	flags := a.withLog(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		return flags.withFiles(command.Context(), func(log *query.Files) error {
			return log.Records(command.Context(), func(record *gwv1.Record) error { return printJSON(query.Describe(record)) })
		})
	}
	return command
}
