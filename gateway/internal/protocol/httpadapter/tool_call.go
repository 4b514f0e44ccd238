package httpadapter

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"gw/channels"
	"gw/gateway/internal/action"
	"gw/gateway/internal/protocol/mcpwire"
	"gw/gateway/internal/protocol/modelapi"
	"gw/gateway/policy"
	gwv1 "gw/proto/gw/v1"
)

var (
	errToolMethod = errors.New("MCP takes a POST, or else a GET or a DELETE without a body")
	errToolQuery  = errors.New("the query names a method")
	errToolSize   = fmt.Errorf("the body is over %d MiB", modelapi.MaxBody>>20)
	errToolCoding = errors.New("the body is neither plain nor valid gzip")
)

// MCPRequests are the messages in a POST to an MCP server.
type MCPRequests = mcpwire.Post

// ReadMCP finds the requests that a refusal can answer, also in a body that is cut short.
func ReadMCP(header http.Header, body []byte) MCPRequests {
	post, _ := mcpwire.Read(header, body)
	return post
}

// MCPDoor is a door that answers in MCP's terms. Plan tells it what it has read.
type MCPDoor interface{ Note(MCPRequests) }

// toolCall is a request to an MCP server.
type toolCall struct {
	*planned
	tools *toolRequest
	post  mcpwire.Post
}

// planTools reads a request to a service that has tool rules. It returns nil if that is no MCP request.
func (o Operation) planTools(p *planned, rules *policy.ServiceRules, streams *channels.Streams) (action.Planned, error) {
	c := &toolCall{planned: p, tools: &toolRequest{Request: p.request}}
	r, header, atServer := p.request, p.prepared.Header, p.request.isAtMCP(rules)
	if !atServer && (r.Method != http.MethodPost || !mayHoldJSON(header, streams)) {
		return nil, nil
	}
	body, err := holdBody(streams)
	if err != nil {
		return nil, err
	}
	switch body, unread := plainBody(header, body, streams.Reserve); {
	case unread != nil:
		c.tools.fault = unread
	case r.Method != http.MethodPost && (len(body) > 0 || r.withoutBody().fault != nil):
		c.tools.fault = errToolMethod
	case r.Method != http.MethodPost:
		c.tools = r.withoutBody()
		c.tools.fault = mcpwire.CheckHeaders(header, mcpwire.Message{})
	default:
		c.read(body)
		if !atServer && !c.concerns(rules, body) {
			return nil, nil
		}
	}
	if _, query, _ := strings.Cut(r.Target, "?"); query != "" && slices.ContainsFunc(pairs("", query), namesMethod) {
		c.tools.fault = errToolQuery
	}
	c.tools.astray = !atServer && slices.ContainsFunc(rules.Declared, func(x *policy.Rule) bool { return isToolRule(x) && !r.isNamedBy(x) })
	// To a caller that names a service, / is its url as written. Most servers take only one of the two spellings.
	if atServer && !streams.Verbatim && r.path() == "/" && p.service.base().Path != "" && !p.service.endsInSlash {
		p.prepared.Target = strings.TrimPrefix(p.prepared.Target, "/")
	}
	if o.MCP != nil {
		o.MCP.Note(c.post)
	}
	return c, nil
}

func namesMethod(pair *gwv1.Fact) bool {
	return strings.HasPrefix(strings.ToLower(pair.GetText()), "method = ")
}

// mayHoldJSON looks at the first bytes of a body, so that any other upload is streamed as usual.
func mayHoldJSON(header http.Header, streams *channels.Streams) bool {
	if streams.Input == nil || header["Content-Encoding"] != nil {
		return streams.Input != nil
	}
	ahead := bufio.NewReaderSize(streams.Input, 64)
	if _, err := ahead.Peek(1); err != nil {
		return true // Reading on gives the same error.
	}
	start, _ := ahead.Peek(ahead.Buffered())
	if streams.Rewind != nil {
		streams.Rewind()
	} else {
		streams.Input = ahead
	}
	return mcpwire.MayBeJSON(start)
}

func plainBody(header http.Header, body []byte, reserve func(bytes int) error) ([]byte, error) {
	if header["Content-Encoding"] != nil && 0 < len(body) && len(body) <= modelapi.MaxBody {
		decoded, err := decode(header, bytes.NewReader(body))
		if err == nil {
			body, err = readPrompt(reserving{decoded, reserve}, 0, reserve)
		}
		if err != nil {
			return nil, errToolCoding
		}
	}
	if len(body) > modelapi.MaxBody {
		return nil, errToolSize
	}
	return body, nil
}

func (c *toolCall) read(body []byte) {
	if c.post, c.tools.fault = mcpwire.Read(c.prepared.Header, body); c.tools.fault != nil {
		return
	}
	for _, m := range c.post.Messages {
		c.tools.messages = append(c.tools.messages, partOf(m))
	}
}

// concerns reports whether tool rules have a say in a POST to a path that may speak something other than MCP.
func (c *toolCall) concerns(rules *policy.ServiceRules, body []byte) bool {
	if c.tools.fault != nil {
		return mcpwire.ResemblesCall(body)
	}
	return slices.ContainsFunc(c.tools.messages, toolPart.isWork) ||
		slices.ContainsFunc(rules.Declared, func(x *policy.Rule) bool { return isToolRule(x) && c.request.isNamedBy(x) })
}

func (c *toolCall) Decide(rules *policy.Policy) policy.Decision {
	return c.service.checkConcealable(c.request, rules.Decide(c.tools))
}

// Describe also names the tools in the target, which is all that a list or a summary shows, and is otherwise always the same.
func (c *toolCall) Describe() action.Description {
	target, details := c.request.Logged(), c.tools.details()
	if c.tools.fault == nil {
		target += " (" + strings.Join(slices.Compact(slices.Clone(details)), ", ") + ")"
	}
	return action.Description{Target: target, Details: c.swap.details(details)}
}

func (c *toolCall) Question() action.Question {
	question := c.planned.Question()
	if c.tools.work() != nil {
		question.Explain = c.explainWork
	}
	question.Request = c.tools
	return question
}

// explainWork names each tool, and shows its arguments in place of the body.
func (c *toolCall) explainWork(sent action.Sent) action.Explanation {
	e := c.explain(sent)
	e.Summary = "send a request to an MCP server"
	if slices.ContainsFunc(c.tools.messages, func(part toolPart) bool { return part.kind == mcpwire.Call }) {
		e.Summary = "call a tool of an MCP server"
	}
	var facts []*gwv1.Fact
	for i, m := range c.post.Messages {
		if m.Method == mcpwire.CallTool {
			facts = append(facts, &gwv1.Fact{Label: "tool", Text: c.tools.messages[i].word()})
		} else if m.Method != "" {
			facts = append(facts, &gwv1.Fact{Label: "method", Text: m.Method})
		}
		if e.ShowsInput {
			facts = append(facts, parameterFacts(m)...)
		}
	}
	isBody := func(fact *gwv1.Fact) bool { return fact.GetLabel() == "body" }
	if slices.ContainsFunc(c.post.Messages, func(m mcpwire.Message) bool { return m.Method == "" }) {
		isBody = func(*gwv1.Fact) bool { return false } // A reply has no parameters to show in its place.
	}
	e.Facts = slices.Insert(slices.DeleteFunc(e.Facts, isBody), 1, facts...)
	return e
}

// parameterFacts lays out a call's arguments, and puts whatever else the message has on a line each.
func parameterFacts(m mcpwire.Message) (facts []*gwv1.Fact) {
	for name, value := range m.Parameters() {
		var text bytes.Buffer
		switch {
		case name == "name" && m.Method == mcpwire.CallTool:
		case name == "arguments" && isShallow(value) && json.Indent(&text, value, "", "  ") == nil:
			facts = slices.Insert(facts, 0, &gwv1.Fact{Label: name, Text: text.String(), Lines: true})
		default:
			facts = append(facts, &gwv1.Fact{Label: "parameter", Text: name + " = " + string(value)})
		}
	}
	return facts
}

func (c *toolCall) Do(ctx context.Context, grant action.Grant) (channels.Result, error) {
	sends := func(method string) bool {
		return slices.ContainsFunc(c.post.Messages, func(m mcpwire.Message) bool { return m.Method == method })
	}
	isStream := c.request.Method == http.MethodGet
	c.prepared.ReadAsJSON = true
	var filter *mcpwire.ListFilter
	// A stream that is resumed brings the reply to an earlier POST.
	if isStream || sends(mcpwire.ListTools) {
		filter = c.filterLists(&grant.Streams)
	}
	var answers mcpwire.Answers
	c.prepared.Watch = func(reply *http.Response) io.Writer {
		if channels.IsEvents(reply.Header.Get("Content-Type")) {
			return &answers
		}
		return nil
	}
	result, err := c.planned.Do(ctx, grant)
	switch {
	case err == nil && filter != nil:
		err = filter.Flush()
	case (isStream || sends("subscriptions/listen") || answers.Settle(&c.post)) && result.Status != nil && callerLeft(ctx, err):
		err = nil // Some streams have no other end, and clients leave the others at the last answer.
	}
	return result, err
}

// filterLists leaves the tools that the rules refuse out of the reply, which then cannot keep its length or encoding.
func (c *toolCall) filterLists(streams *channels.Streams) *mcpwire.ListFilter {
	post := *c.request
	post.Method = http.MethodPost
	filter := &mcpwire.ListFilter{Out: streams.Output, Reserve: streams.Reserve, Hides: func(tool string) bool {
		return !mcpwire.IsToolName(tool) || c.rules.Decide(&toolRequest{Request: &post, messages: []toolPart{callOf(tool)}}).Verdict == policy.Deny
	}}
	passHead := streams.Head
	streams.Output, streams.Verbatim = filter, false
	streams.Head = func(head *gwv1.HttpResponse) error {
		head.Headers = slices.DeleteFunc(head.GetHeaders(), func(h *gwv1.Header) bool {
			filter.Events = filter.Events || h.GetName() == "Content-Type" && channels.IsEvents(h.GetValue())
			return h.GetName() == "Etag" || strings.HasSuffix(h.GetName(), "Digest")
		})
		return passHead(head)
	}
	return filter
}
