package sshadapter

import (
	"crypto/sha256"
	"path"
	"slices"
	"sync"

	"gw/channels/sftpchannel"
	"gw/gateway/internal/action"
	"gw/gateway/internal/digest"
	"gw/gateway/policy"
	gwv1 "gw/proto/gw/v1"
)

// fileGuard takes a session's steps down the path.
//
// So that a copy of many files does not ask about each, the second question about one folder is asked for all of it,
// and the answer holds for the rest of the session. So does a refusal: the session then asks nothing more.
type fileGuard struct {
	// session has what all its requests share.
	session fileRequest
	// rules are those of the session's start. They shape questions and listings, and admit nothing.
	rules   *policy.Policy
	control action.Control
	narrow  bool

	// approved are the steps that a person let through.
	approved []*fileStep
	// unapproved is true once a question has been refused or has timed out.
	unapproved bool
	// refusal names the first step that was refused.
	refusal error
	// open has the *fileStep of each *sftpchannel.Access that is being copied.
	open   sync.Map
	copies int
}

// eachProfile visits the rules of the run's profile, and those of its ancestors.
func (g *fileGuard) eachProfile(visit func(*policy.Policy)) {
	g.rules.Strictest(func(rules *policy.Policy) policy.Decision {
		if rules != nil {
			visit(rules)
		}
		return policy.Decision{}
	})
}

// Begin finds where the paths of deny and ask rules lead, so that each also holds under that name.
func (g *fileGuard) Begin(home string, resolve func(string) (string, error)) {
	g.control.OmitDigests()
	g.session.home = home
	seen := map[fixedPath]bool{"": true, rootSegment: true}
	g.eachProfile(func(rules *policy.Policy) {
		for _, x := range rules.For(g.session.service).All() {
			written, ok := x.Reach.(fixedPath)
			if !ok || !x.Loose || seen[written] {
				continue
			}
			seen[written] = true
			name := string(written)
			if rest, inHome := below(homeSegment, name); inHome {
				name = path.Clean(home + rest)
			}
			if resolved, err := resolve(name); err == nil && resolved != name {
				g.session.links = append(g.session.links, link{name, resolved})
			}
		}
	})
}

func (g *fileGuard) request(access sftpchannel.Access) *fileRequest {
	r := g.session
	r.Access, r.Places = access, slices.Clone(access.Places)
	for i, place := range r.Places {
		if rest, ok := below(sftpchannel.UnknownHome, place.Path); ok && r.home == sftpchannel.UnknownHome {
			r.Places[i].Path = homeSegment + rest
		}
	}
	return &r
}

// Admit implements sftpchannel.Guard.
func (g *fileGuard) Admit(access *sftpchannel.Access) error {
	step := &fileStep{request: g.request(*access), asksNobody: g.unapproved}
	step.onTheWay = access.Verb == sftpchannel.List && g.Filter(access) != nil
	for _, earlier := range g.approved {
		if earlier.request.approves(step.request) {
			step.approvedBy = append(step.approvedBy, earlier.askedBy...)
		}
	}
	g.eachProfile(func(rules *policy.Policy) {
		if decision := step.Decide(rules); decision.Verdict == policy.Ask {
			step.askedBy = append(step.askedBy, decision.Rule)
		}
	})
	if len(step.askedBy) > 0 {
		step.request.scope = g.scopeOf(step)
	}
	if err := g.control.Authorize(step); err != nil {
		g.unapproved = g.unapproved || gwv1.ReasonOf(err) == gwv1.Reason_REASON_APPROVAL_DENIED
		if g.refusal == nil {
			g.refusal = gwv1.Errorf(gwv1.ReasonOf(err), "the copy is not complete; the first step that gw refused was %s", step.request.target())
		}
		return err
	}
	if len(step.askedBy) > 0 {
		g.approved = append(g.approved[max(0, len(g.approved)-maxApproved):], step)
	}
	if access.Verb == sftpchannel.Download || access.Verb == sftpchannel.Upload {
		g.open.Store(access, step)
		g.copies++
	}
	return nil
}

// maxApproved bounds the approvals that a session remembers.
const maxApproved = 256

// scopeOf widens a question to the folder that an earlier one under the same rules was about, or was in.
func (g *fileGuard) scopeOf(step *fileStep) scope {
	r := step.request
	if r.Verb == sftpchannel.MakeFolder && r.Places[0].Path != "/" {
		return scope{r.Places[0].Path, true}
	}
	for _, earlier := range slices.Backward(g.approved) {
		place := earlier.request.Places[0]
		wider := scope{place.Path, place.Folder}
		if !place.Folder {
			wider.folder = path.Dir(place.Path)
		}
		alike := r.kind() != kindOther && r.kind() == earlier.request.kind() && slices.Equal(step.askedBy, earlier.askedBy)
		if alike && wider != (scope{"/", true}) && wider.holds(r.Places[0]) {
			return wider
		}
	}
	return scope{}
}

func (g *fileGuard) verdict(verb sftpchannel.Verb, place sftpchannel.Place) policy.Verdict {
	return g.rules.Decide(g.request(sftpchannel.Access{Verb: verb, Places: []sftpchannel.Place{place}})).Verdict
}

// Scans is false if the run could as well disguise a secret with a command, or has no way to read the file: neither a
// download, nor any command that might print it.
func (g *fileGuard) Scans(place sftpchannel.Place) bool {
	everyCommand, someCommand := true, true
	g.eachProfile(func(profile *policy.Policy) {
		rules := profile.For(g.session.service)
		everyCommand = everyCommand && g.session.allowsAll(rules) != nil
		someCommand = someCommand && (firstRule(&rules.Allow, isAboutCommands) != nil || firstRule(&rules.Ask, isAboutCommands) != nil)
	})
	return !everyCommand && (someCommand || g.verdict(sftpchannel.Download, place) != policy.Deny)
}

// Filter keeps a folder that only leads to what may be copied from showing anything else.
func (g *fileGuard) Filter(list *sftpchannel.Access) func(sftpchannel.Place) bool {
	if folder := list.Places[0]; g.verdict(sftpchannel.List, folder) != policy.Allow || g.verdict(sftpchannel.Download, folder) == policy.Allow {
		return nil
	}
	return func(entry sftpchannel.Place) bool { return g.verdict(sftpchannel.Stat, entry) == policy.Allow }
}

// NewDigest takes memory for speed only for one file at a time.
func (g *fileGuard) NewDigest() sftpchannel.Digest {
	return &digest.Digest{Narrow: g.narrow || g.copies > 1}
}

// Copied implements sftpchannel.Guard.
func (g *fileGuard) Copied(access *sftpchannel.Access, copied sftpchannel.Copy) {
	step, _ := g.open.LoadAndDelete(access)
	g.copies--
	if copied.Whole && copied.Size == 0 {
		copied.Digest = sha256.New().Sum(nil)
	}
	g.control.Report(&gwv1.ActionStep{
		Target: []byte(step.(*fileStep).request.target()),
		Copied: &gwv1.CopiedFile{Size: copied.Size, Digest: copied.Digest, Whole: copied.Whole, Failed: copied.Err != nil},
	})
}
