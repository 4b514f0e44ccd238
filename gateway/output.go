package gateway

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/google/renameio/v2"

	"gw/channels/redact"
	"gw/gateway/internal/output"
)

const (
	// UnprintedCheckpointFile is in the home of a daemon that could not print its last checkpoint, and holds it.
	UnprintedCheckpointFile = "unprinted-checkpoint"
	// flushTime is how long a stopping daemon waits for each of its readers.
	flushTime = time.Second
)

func (g *Gateway) openOutput() {
	g.stderr = output.New(cmp.Or(g.options.Log, io.Discard), func(dropped int) []byte {
		return fmt.Appendf(nil, "time=%s level=WARN msg=\"dropped lines that could not be written\" lines=%d\n", time.Now().Format(time.RFC3339), dropped)
	})
	// A checkpoint covers the whole log before it, so the newest makes up for any that were dropped.
	g.stdout = output.New(cmp.Or(g.options.Checkpoints, io.Discard), nil)
	g.logger = slog.New(slog.NewTextHandler(redactedLines{g.stderr, g.redactor}, nil))
}

// printUnprintedCheckpoint prints what the last daemon could not.
func (g *Gateway) printUnprintedCheckpoint() {
	path := g.options.Home.Path(UnprintedCheckpointFile)
	if text, err := os.ReadFile(path); err == nil {
		_, _ = g.stdout.Write(text)
		// If this fails too, the checkpoint at the next stop takes its place.
		_ = os.Remove(path)
	}
}

// flushCheckpoints follows the last checkpoint. If stdout does not take it, the log and the home do.
func (g *Gateway) flushCheckpoints() {
	err := g.stdout.Flush(flushTime)
	if err == nil {
		return
	}
	text, _ := g.log.Checkpoint()
	g.logger.Error("the last checkpoint was not printed", "error", err, "checkpoint", text)
	if g.inHome.Repair() == nil {
		_ = renameio.WriteFile(g.options.Home.Path(UnprintedCheckpointFile), []byte(text), 0o600, renameio.WithTempDir(string(g.options.Home)))
	}
}

func (g *Gateway) outputProblems() (problems []string) {
	if err := g.stdout.Err(); err != nil {
		problems = append(problems, fmt.Sprintf("the daemon cannot print checkpoints on its stdout (%v); `gw audit checkpoint` prints the newest", err))
	}
	if err := g.stderr.Err(); err != nil {
		problems = append(problems, fmt.Sprintf("the daemon cannot write its messages to stderr (%v), and drops those that do not fit; the audit log is not affected", err))
	}
	return problems
}

// redactedLines relies on slog writing each entry whole.
type redactedLines struct {
	out      io.Writer
	redactor *redact.Redactor
}

func (r redactedLines) Write(line []byte) (int, error) {
	_, err := r.out.Write(r.redactor.Bytes(line))
	return len(line), err
}
