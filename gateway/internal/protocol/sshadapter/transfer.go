package sshadapter

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"gw/channels"
	"gw/channels/redact"
	"gw/channels/sftpchannel"
	"gw/channels/sshchannel"
	"gw/gateway/internal/action"
	"gw/gateway/policy"
	gwv1 "gw/proto/gw/v1"
)

const (
	sftpTarget = "sftp"
	// transferDetail marks the record of a session whose steps are files.
	transferDetail = "files"
	transferRule   = policy.BuiltIn + "each file is decided by itself"
)

// Subsystem is a session with one of a service's subsystems. Legacy scp comes as an Operation.
type Subsystem struct{ Name, Subsystem string }

// Channel implements action.Operation.
func (Subsystem) Channel() gwv1.Channel { return gwv1.Channel_CHANNEL_SSH }

// Service implements action.Operation.
func (o Subsystem) Service() string { return o.Name }

// Target implements action.Operation.
func (o Subsystem) Target() string { return o.Subsystem }

// Plan implements action.Operation.
func (o Subsystem) Plan(rules *policy.Policy, upstream action.Upstream, _ *channels.Streams) (action.Planned, error) {
	if o.Subsystem != sftpTarget {
		return nil, errors.New("gw serves no subsystem but sftp, since rules cannot tell what another does; name a command instead")
	}
	return newTransfer(transferRequest{service: o.Name}, nil, rules, upstream), nil
}

// transferRequest is the start of a session. It names no file, so the rules only say whether it is worth connecting.
type transferRequest struct {
	service string
	// command is that of legacy scp, or nil for SFTP.
	command *Request
}

func (transferRequest) Channel() gwv1.Channel { return gwv1.Channel_CHANNEL_SSH }
func (r transferRequest) Service() string     { return r.service }
func (transferRequest) OwnRules() []string    { return nil }

func (r transferRequest) Judge(rules *policy.ServiceRules) policy.Decision {
	if x := rules.Deny.Whole(); x != nil {
		return x.Denial()
	}
	if r.command != nil && r.command.Words() != nil {
		if decision := r.command.Judge(rules); decision.Verdict == policy.Deny && decision.Rule != "" {
			return decision
		}
	}
	if !slices.ContainsFunc(rules.All(), func(x *policy.Rule) bool { return x.List == "allow" || x.List == "ask" }) {
		return policy.Decision{Why: fmt.Sprintf(`no rule allows it; add "%[1]s:download PATH" or "%[1]s:upload PATH" to the profile's allow list in gw.toml and run `+"`gw reload`", r.service)}
	}
	file := fileRequest{command: r.command}
	mayAllow := func(x *policy.Rule) bool { return isPathRule(x) || x == file.allowsAll(rules) || file.allowsCommand(x) }
	mayAsk := func(x *policy.Rule) bool {
		return isPathRule(x) || x.Form == policy.Any || x.Form == policy.Unallowed || x.Form == formCommand || x == askingRule(rules)
	}
	if firstRule(&rules.Allow, mayAllow) == nil && firstRule(&rules.Ask, mayAsk) == nil {
		return policy.Decision{Verdict: policy.Allow, Rule: policy.BuiltIn + "nothing is sent, since no rule covers a file", Command: answeredHere}
	}
	return policy.Decision{Verdict: policy.Allow, Rule: transferRule}
}

// transfer is a planned session of SFTP or legacy scp.
type transfer struct {
	request transferRequest
	scp     *sftpchannel.SCP
	address string
	guard   *fileGuard
}

func newTransfer(request transferRequest, scp *sftpchannel.SCP, rules *policy.Policy, upstream action.Upstream) transfer {
	return transfer{request, scp, upstream.(*Service).Address, &fileGuard{session: fileRequest{service: request.service, command: request.command}, rules: rules}}
}

// Decide also applies a reload to the files that are open.
func (t transfer) Decide(rules *policy.Policy) policy.Decision {
	decision := rules.Decide(t.request)
	for _, open := range t.guard.open.Range {
		step := open.(*fileStep)
		if now := step.Decide(rules); now.Verdict == policy.Deny || now.Verdict == policy.Ask && len(step.askedBy) == 0 {
			decision = stricter(decision, now)
		}
	}
	return decision
}

func (t transfer) Describe() action.Description {
	description := action.Description{Target: sftpTarget, Details: []string{transferDetail}}
	if t.request.command != nil {
		description.Target = t.request.command.Command
	}
	return description
}

// Question is never asked: a person is asked about files.
func (t transfer) Question() action.Question {
	return action.Question{Target: t.Describe().Target, Input: action.NoInput}
}

func (t transfer) Do(ctx context.Context, grant action.Grant) (channels.Result, error) {
	t.guard.control, t.guard.narrow = grant.Control, grant.Streams.Narrow
	session := sftpchannel.Transfer{
		Host: grant.Link.(*sshchannel.Service), Address: t.address, Offline: grant.Decision.Command == answeredHere, SCP: t.scp, Guard: t.guard,
	}
	result, err := session.Do(ctx, grant.Streams, grant.Control)
	if t.scp != nil && errors.Is(err, sftpchannel.ErrNoSFTP) && ctx.Err() == nil {
		return t.runSCP(ctx, grant)
	}
	// As with a push, the log must not show it as ok.
	return result, cmp.Or(err, t.guard.refusal)
}

// runSCP is for a host without SFTP, where the rules for commands decide on the host's own scp.
func (t transfer) runSCP(ctx context.Context, grant action.Grant) (channels.Result, error) {
	command := *t.request.command
	command.hidesFiles = "the host serves no SFTP"
	step := planned{request: &command, rules: t.guard.rules}
	if err := grant.Control.Authorize(step); err != nil {
		return channels.Result{}, err
	}
	// After a reload this may be a denial, whose empty command the channel refuses.
	grant.Decision = t.guard.rules.Decide(&command)
	return step.Do(ctx, grant)
}

// unchanged is the output of an scp that runs as a command. It fails where redaction would change a file.
type unchanged struct{ io.Writer }

func (u unchanged) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(redact.Marker)) {
		return 0, errors.New("a file holds a credential that gw keeps, or the text " + redact.Marker + ", and gw does not deliver a changed file")
	}
	return u.Writer.Write(p)
}
