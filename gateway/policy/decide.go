package policy

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	gwv1 "gw/proto/gw/v1"
)

// Verdict is what rules say about a request. The lower one is the stricter.
type Verdict int

// The verdicts.
const (
	Deny Verdict = iota
	Ask
	Allow
)

func (v Verdict) String() string { return [...]string{"deny", "ask", "allow"}[v] }

// Decision is a verdict with its grounds.
type Decision struct {
	Verdict Verdict
	// Rule is the deciding rule as written, or empty if none matched.
	Rule string
	// Command is what to send for an SSH request.
	Command string
	// Guarded is true for a tunnel that only a wildcard allows: it must reach no private address.
	Guarded bool
	// Why explains a Deny in one sentence.
	Why string
}

const (
	// maxQuotedRule bounds the rule that a refusal proposes.
	maxQuotedRule = 512
	// maxJudged bounds a request's parts times the length of its path, which is matched anew for each.
	maxJudged = 8 << 20
)

// Decide judges a request. It changes nothing, and is safe for concurrent use.
//
// An SSH push is decided twice: before it starts, and again once GuardPush has supplied Pushed.
// Only the second decision knows the refs, so it can be Ask or Deny after the first was Allow.
func (p *Policy) Decide(r *Request) Decision {
	if p == nil {
		return Decision{Why: "the run's profile is not in gw.toml, so it grants nothing; add the profile and run `gw reload`"}
	}
	if len(r.readings) == 0 {
		return Decision{Why: "the action has no target; give it a path, a command or a host"}
	}
	if r.Channel == gwv1.Channel_CHANNEL_TUNNEL {
		return p.decideTunnel(r)
	}
	s, err := p.service(r.Service)
	if err != nil || s.Channel != r.Channel {
		return Decision{Why: fmt.Sprintf("no %s service is named %.80q; `gw services list` shows them all", gwv1.Word(r.Channel), r.Service)}
	}
	if r.Channel == gwv1.Channel_CHANNEL_SSH {
		return s.decideCommand(r)
	}
	return s.decide(r)
}

func (s *serviceRules) decideCommand(r *Request) Decision {
	unrestricted := len(s.deny.rules)+len(s.ask.rules) == 0
	for _, i := range s.allow.unfiled {
		if x := s.allow.rules[i]; x.form == formAny && unrestricted {
			return Decision{Verdict: Allow, Rule: x.text, Command: r.Target}
		}
	}
	if r.words() == nil {
		if x := s.deny.scan(&view{reading: &r.readings[0]}); x != nil && x.form == formAny {
			return denied(x, r)
		}
		return Decision{Why: fmt.Sprintf("the command uses shell syntax, which only the rule %q allows, in a profile with no deny or ask rule for that service; send one plain command, and quote special characters", r.Service)}
	}
	decision := s.decide(r)
	// git's own handshake only lists refs. A rule for the whole service asks once, when the push names its own.
	if decision.Verdict == Ask && r.handshake && r.Pushed == nil && r.readings[0].standard && s.asksOnlyAsAWhole(r) {
		decision.Verdict = Allow
	}
	if decision.Verdict != Deny {
		if decision.Command = r.Target; !s.Verbatim {
			decision.Command = joinWords(r.words(), r.readings[0].repo.exact != nil)
		}
	}
	return decision
}

// asksOnlyAsAWhole reports whether no ask rule names the command itself.
func (s *serviceRules) asksOnlyAsAWhole(r *Request) bool {
	for i := range r.readings {
		v := s.view(r, &r.readings[i], 0)
		if slices.ContainsFunc(s.ask.rules, func(x *rule) bool { return x.form == formCommand && x.matches(&v) }) {
			return false
		}
	}
	return true
}

// decide judges every reading of every part. A deny rule is named ahead of a missing allow rule.
func (s *serviceRules) decide(r *Request) Decision {
	if size := len(r.path()); size*r.parts() > maxJudged {
		return Decision{Why: fmt.Sprintf("%d refs or fields are too many to check under a path of %d bytes; send fewer at a time", r.parts(), size)}
	}
	var allowed, asked *rule
	unmatched := -1
	for i := range r.readings {
		for part := range r.parts() {
			v := s.view(r, &r.readings[i], part)
			if x := s.deny.find(&v, true); x != nil {
				return denied(x, r)
			}
			if x := s.ask.find(&v, true); x != nil {
				if asked == nil {
					asked = x
				}
			} else if !v.alias {
				if x := s.allow.find(&v, false); x == nil && unmatched < 0 {
					unmatched = part
				} else if allowed == nil {
					allowed = x
				}
			}
		}
	}
	switch {
	case unmatched >= 0 && s.unallowed == nil:
		return unallowed(r, unmatched)
	case unmatched >= 0 || asked != nil:
		return Decision{Verdict: Ask, Rule: cmp.Or(asked, s.unallowed).text}
	default:
		return Decision{Verdict: Allow, Rule: allowed.text}
	}
}

func (s *serviceRules) view(r *Request, in *reading, part int) view {
	v := view{reading: in, method: r.Method, writes: !isSafeMethod(r.Method) || r.unread != nil}
	switch {
	case part < len(r.Pushed):
		v.item = spellRef(string(r.Pushed[part].GetRef()))
	case part < len(r.fields):
		v.operation, v.item = r.fields[part].operation, r.fields[part].name
		v.writes = v.writes || v.operation == formMutation
		v.unknown = in.git == formPush
	case r.handshake:
		v.handshake = true
	default:
		v.unknown = in.git == formPush || s.isEndpoint(in)
	}
	// Any server can be sent a POST that looks like a query or a fetch. It is only taken for one
	// where a rule says that the path speaks GraphQL or git.
	if v.writes && (v.operation == formQuery || v.git == formFetch || v.handshake) {
		v.vouching = true
		v.writes = !v.alias && s.allow.find(&v, false) == nil
		v.vouching = false
	}
	return v
}

func isSafeMethod(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions
}

func (s *serviceRules) isEndpoint(in *reading) bool {
	for _, endpoint := range s.endpoints {
		if endpoint.matches(in.path.exact, matchSegment) || endpoint.matches(in.path.folded, matchSegment) {
			return true
		}
	}
	return false
}

func denied(x *rule, r *Request) Decision {
	why := fmt.Sprintf("the rule %q denies it", x.text)
	if r.unread != nil && x.form != formAny && x.form != formMethod {
		why = fmt.Sprintf("the rule %q denies what gw cannot read, and %v", x.text, r.unread)
	}
	return Decision{Rule: x.text, Why: why}
}

func unallowed(r *Request, part int) Decision {
	why := "no rule allows it"
	if r.unread != nil {
		why += ", as " + r.unread.Error()
	}
	if narrow := r.narrowRule(part); len(narrow) <= maxQuotedRule {
		why += fmt.Sprintf("; add %q to the profile's allow list", narrow)
	}
	return Decision{Why: why}
}
