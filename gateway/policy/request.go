package policy

import (
	"fmt"
	"slices"
	"strings"

	gwv1 "gw/proto/gw/v1"
)

// Request is an action as rules see it. HTTP, SSH and Tunnel make one; no other is ever allowed.
type Request struct {
	Channel gwv1.Channel
	Service string
	Method  string
	// Target is the exact path and query to send, the command as given, or host:port.
	Target string
	// Pushed holds the commands of a git push, once they are known.
	Pushed []*gwv1.RefUpdate

	readings []reading
	// fields are the top-level fields of a GraphQL request.
	fields []field
	// handshake is true for a step of a push that changes nothing, unless Pushed is set.
	handshake bool
	// unread says why a GraphQL request or a push could not be parsed.
	unread error
}

// reading is one way in which a server may understand a request's path or command.
type reading struct {
	path spelling
	// secondary is true for all but the first, which takes the request at its word.
	secondary bool
	// alias is true for a reading that can hold a request back, but need not be allowed.
	alias bool
	// git says whether this is a fetch or a push, and repo of what. A repo that cannot be told is nil.
	git  form
	repo spelling
	// standard is true if it is written just as git writes it.
	standard bool
	// relative is true for an SSH repository whose path has no leading slash.
	relative bool
}

// parts is how many things the request does: one for each field or ref, if it has any.
func (r *Request) parts() int { return max(1, len(r.fields), len(r.Pushed)) }

// path is an HTTP request's target without the query, and any other's whole target.
func (r *Request) path() string {
	if r.Channel != gwv1.Channel_CHANNEL_HTTP {
		return r.Target
	}
	path, _, _ := strings.Cut(r.Target, "?")
	return path
}

// OnlyReads reports whether an HTTP request has a safe method, and nothing in it says otherwise.
func (r *Request) OnlyReads() bool {
	return isSafeMethod(r.Method) && r.unread == nil && !slices.ContainsFunc(r.fields, func(f field) bool { return f.operation == formMutation })
}

// Logged is the request for the log: the method and path without query values, the command, or host:port.
func (r *Request) Logged() string {
	if r.Channel != gwv1.Channel_CHANNEL_HTTP {
		return r.Target
	}
	path, query, _ := strings.Cut(r.Target, "?")
	var text strings.Builder
	text.WriteString(r.Method + " " + path)
	separator := "?"
	for pair := range strings.SplitSeq(query, "&") {
		// Text that has nothing after an equals sign may be a value itself, base64 with its padding.
		if key, value, _ := strings.Cut(pair, "="); strings.Trim(value, "=") != "" {
			text.WriteString(separator + key + "=")
			separator = "&"
		}
	}
	return text.String()
}

// Details are what was read of a GraphQL or git request, a line for each field or ref.
func (r *Request) Details() []string {
	var details []string
	for _, f := range r.fields {
		details = append(details, string(f.operation)+" "+f.name.exact[0])
	}
	for _, update := range r.Pushed {
		details = append(details, fmt.Sprintf("push %s %s..%s", update.GetRef(), update.GetOldId(), update.GetNewId()))
	}
	if r.unread != nil {
		return append(details, "unread: "+r.unread.Error())
	}
	if details == nil && len(r.readings) > 0 && r.readings[0].standard {
		return []string{string(r.readings[0].git)}
	}
	return details
}
