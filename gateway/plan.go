package gateway

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"

	"gw/channels/httpchannel"
	"gw/channels/sshchannel"
	"gw/gateway/config"
	"gw/gateway/internal/secrets"
	"gw/gateway/policy"
	gwv1 "gw/proto/gw/v1"
)

// plan is how one configuration would have an action performed.
type plan struct {
	setup    *setup
	profile  *config.Profile
	service  *service
	request  *policy.Request
	decision policy.Decision
	// httpRequest is what will be sent, without the credential.
	httpRequest *httpchannel.Request

	// Set by connect.
	secret secrets.Secret
	http   *httpchannel.Service
	ssh    *sshchannel.Service
}

// parse reads the action as the rules will see it, which is also how it will be sent.
func (a *action) parse() (request *policy.Request, err error) {
	if a.call.Objection != nil {
		return nil, a.call.Objection
	}
	if timeout := a.call.Request.GetTimeout(); timeout != nil && (!timeout.IsValid() || timeout.AsDuration() < 0) {
		return nil, invalid("the timeout is negative or malformed; give a positive one, or none")
	}
	switch action := a.call.Request.GetAction(); a.attempt.GetChannel() {
	case gwv1.Channel_CHANNEL_HTTP:
		return policy.HTTP(action.GetHttp().GetService(), action.GetHttp().GetMethod(), action.GetHttp().GetPath())
	case gwv1.Channel_CHANNEL_SSH:
		return policy.SSH(action.GetSsh().GetService(), action.GetSsh().GetCommand())
	case gwv1.Channel_CHANNEL_TUNNEL:
		return policy.Tunnel(a.call.Tunnel)
	default:
		return nil, invalid("the request has no action; set action.http or action.ssh")
	}
}

// openStreams joins the input that came inside the request to any that follows it.
func (a *action) openStreams() {
	a.streams = a.call.Open(a.ctx)
	inline := a.call.inlineInput()
	switch {
	case a.streams.Input == nil:
		a.holdInput(inline)
	case len(inline) > 0:
		a.streams.Input = io.MultiReader(bytes.NewReader(inline), a.streams.Input)
	}
}

// holdInput makes input that is wholly in memory the action's, so that it has a size and can be sent again.
func (a *action) holdInput(whole []byte) {
	a.streams.Input, a.streams.InputSize, a.streams.Rewind = nil, int64(len(whole)), nil
	if len(whole) > 0 {
		a.meters.input.hold(whole)
		a.streams.Input, a.streams.Rewind = &a.meters.input, a.meters.input.rewind
	}
}

// plan puts the action to the rules of one configuration.
func (a *action) plan(setup *setup, parsed *policy.Request) (*plan, error) {
	// A copy, because a reload may be reading the one from the round before.
	p := &plan{setup: setup, request: new(*parsed), profile: setup.profile(a.run.Profile())}
	defer a.follow(p)
	if p.request.Channel != gwv1.Channel_CHANNEL_TUNNEL {
		if p.service = setup.services[p.request.Service]; p.service == nil || p.service.channel() != p.request.Channel {
			return nil, unknownService(p)
		}
	}
	if p.request.Channel == gwv1.Channel_CHANNEL_HTTP {
		if err := a.prepareHTTP(p); err != nil {
			return nil, err
		}
	}
	p.decision = p.profile.Policy.Decide(p.request)
	a.attempt.Rule = p.decision.Rule
	if p.decision.Verdict == policy.Deny {
		p.decision.Why += ownServerHint(setup.routes, a.call.Tunnel)
		return nil, a.denied(setup, p.decision)
	}
	if size := len(p.decision.Command); size > sshchannel.MaxCommand {
		return nil, invalid("quoted afresh, the command has %d bytes, more than a shell takes; send the data on stdin", size)
	}
	return p, nil
}

func (a *action) prepareHTTP(p *plan) (err error) {
	headers := a.call.Request.GetAction().GetHttp().GetHeaders()
	if p.httpRequest, err = p.service.http.Prepare(p.request.Method, p.request.Target, headers); err != nil {
		return err
	}
	input, err := p.profile.Policy.Inspect(p.request, p.httpRequest.Header, a.streams.Input)
	if a.streams.Rewind != nil {
		a.streams.Rewind()
	} else {
		a.streams.Input = input
	}
	return err
}

// follow makes the plan's request the one that the log and a reload see.
func (a *action) follow(p *plan) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.request, a.planned = p.request, p.decision.Verdict != policy.Deny
	a.asked = a.asked || p.decision.Verdict == policy.Ask
}

// recheck says why the current rules do not allow an action that earlier ones did.
func (a *action) recheck() *gwv1.Error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.planned {
		return nil
	}
	setup := a.g.setup.Load()
	decision := setup.profile(a.run.Profile()).Policy.Decide(a.request)
	if decision.Verdict == policy.Deny {
		return a.denied(setup, decision)
	}
	if decision.Verdict == policy.Ask && !a.asked {
		return gwv1.Errorf(gwv1.Reason_REASON_POLICY_DENIED, "the rule %q now asks for approval; try again to ask", decision.Rule)
	}
	return nil
}

// checkPush decides on the refs of a push over SSH, which git names only after the command has started.
func (a *action) checkPush(updates []*gwv1.RefUpdate) error {
	setup := a.g.setup.Load()
	a.mu.Lock()
	p := &plan{setup: setup, request: new(*a.request), profile: setup.profile(a.run.Profile())}
	a.mu.Unlock()
	p.request.Pushed = updates
	p.decision = p.profile.Policy.Decide(p.request)
	a.follow(p)
	var err error
	switch p.decision.Verdict {
	case policy.Deny:
		err = a.denied(setup, p.decision)
	case policy.Ask:
		err = a.ask(p, &gwv1.Approval{MoreInput: true})
	}
	if err != nil {
		a.cut(err)
	}
	return err
}

func (a *action) denied(setup *setup, decision policy.Decision) *gwv1.Error {
	if setup.Profiles[a.run.Profile()] == nil {
		return gwv1.Errorf(gwv1.Reason_REASON_POLICY_DENIED, "gw.toml has no [profile.%s], so the run may do nothing: %s", a.run.Profile(), decision.Why)
	}
	return gwv1.Errorf(gwv1.Reason_REASON_POLICY_DENIED, "profile %s: %s", a.run.Profile(), decision.Why)
}

func unknownService(p *plan) *gwv1.Error {
	kind := gwv1.Word(p.request.Channel)
	var known []string
	for _, name := range p.setup.names {
		if p.setup.services[name].channel() == p.request.Channel && slices.Contains(p.profile.Policy.Services(), name) {
			known = append(known, name)
		}
	}
	fix := "add it with `gw services add`"
	if len(known) > 0 {
		fix = fmt.Sprintf("use one of %s, or %s", strings.Join(known, ", "), fix)
	}
	return invalid("gw.toml has no %s service named %q; %s", kind, p.request.Service, fix)
}
