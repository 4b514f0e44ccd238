package main

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// toolServer is a run's `gw mcp`, with the official Go client.
type toolServer struct {
	*daemon
	session *mcp.ClientSession
	pid     int
}

func (r *runner) startMCP() toolServer { return r.startMCPFor(r.daemon.b) }

// startMCPFor keeps the server until scope ends.
func (r *runner) startMCPFor(scope *bench) toolServer {
	server := r.command(0, r.daemon.gw, "mcp")
	session := must(mcp.NewClient(&mcp.Implementation{Name: "gwbench"}, nil).Connect(scope.ctx, &mcp.CommandTransport{Command: server}, nil))
	scope.cleanup(func() { session.Close() })
	return toolServer{r.daemon, session, server.Process.Pid}
}

// call uses a tool that is one action, and decodes its result into reply.
func (t toolServer) call(tool string, arguments map[string]string, reply any) error {
	t.admitted.Add(1)
	result, err := t.session.CallTool(t.b.ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		return err
	}
	if result.IsError {
		text, _ := json.Marshal(result.Content)
		return fmt.Errorf("%s failed: %s", tool, text)
	}
	text, err := json.Marshal(result.StructuredContent)
	return cmp.Or(err, json.Unmarshal(text, reply))
}

func (t toolServer) door() door {
	return func(e exchange) error {
		var reply struct {
			Status int
			Body   struct{ Text string }
		}
		err := t.call("http_request", map[string]string{"service": "api", "method": "GET", "path": e.path}, &reply)
		return cmp.Or(err, e.check(reply.Status, int64(len(reply.Body.Text))))
	}
}

// mcpRow has one caller of http_request.
func mcpRow(b *bench) {
	_, d := b.newGateway(false)
	r := d.newRun()
	tools := r.startMCP()
	tenfold, _ := transfers(10 * smallReply)
	for _, e := range []exchange{small, tenfold} {
		sides := b.alternate(b.lone(tools.pid, tools.door().repeat(e)), b.lone(d.pid, r.unary().repeat(e)))
		b.report(compared(fmt.Sprintf("time for %d KiB, beside Execute", e.reply>>10), microseconds, latency, sides[0], sides[1], target{}))
	}
}
