package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Suggester collects the narrow rules that cover requests. Its zero value is ready.
type Suggester struct {
	// Current, if set, is the policy that the rules are to join.
	Current *Policy
	// allow is true for a rule that a longer one makes needless.
	allow, tunnel, notes map[string]bool
}

// Opener is a Request that may be only the first step of something, as a push's handshake is.
type Opener interface {
	// OnlyOpens is true if any rule that adds words to the request's own rule allows the request too.
	OnlyOpens() bool
}

// Add takes one request.
func (s *Suggester) Add(r Request) {
	if s.allow == nil {
		s.allow, s.tunnel, s.notes = map[string]bool{}, map[string]bool{}, map[string]bool{}
	}
	into := s.allow
	if r.Service() == "" {
		into = s.tunnel
	}
	opener, mayOpen := r.(Opener)
	for _, text := range r.OwnRules() {
		into[text] = mayOpen && opener.OnlyOpens()
		if strings.Contains(text, "[hidden") || strings.Contains(text, "%5Bhidden") {
			s.notes["The log has [hidden] for a credential that stands in a rule of gw.toml; copy it from there, or these rules will not match."] = true
		}
	}
	if decision := s.Current.Decide(r); decision.Verdict == Ask {
		if change := s.Current.MakeWay(decision.Rule); change != "" {
			s.notes[fmt.Sprintf("The ask rule %q beats some of these; %s.", decision.Rule, change)] = true
		}
	}
}

// Notes name the current ask rules that the suggested ones would lose to.
func (s *Suggester) Notes() []string { return slices.Sorted(maps.Keys(s.notes)) }

// Rules returns the rules in order.
func (s *Suggester) Rules() Rules {
	all := slices.Sorted(maps.Keys(s.allow))
	var allow []string
	for i, text := range all {
		if !s.allow[text] || i+1 == len(all) || !strings.HasPrefix(all[i+1], text+" ") {
			allow = append(allow, text)
		}
	}
	return Rules{Allow: allow, Tunnel: slices.Sorted(maps.Keys(s.tunnel))}
}
