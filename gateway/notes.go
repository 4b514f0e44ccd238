package gateway

import (
	"context"
	"errors"
	"os"
	"strings"
	"syscall"

	"gw/gateway/home"
	"gw/gateway/internal/published"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

// notedEndings are what the empty files in a home stand for, by the prefix of their names.
var notedEndings = map[string]runstate.Order{
	home.FinishedPrefix: {Cause: gwv1.EndCause_END_CAUSE_FINISH},
	home.ExpiredPrefix:  {Cause: gwv1.EndCause_END_CAUSE_EXPIRE, Note: []byte("ended earlier, while the log could not be written")},
}

// NoteEnded keeps a run ended across a restart while the log cannot record that. The note is an empty file,
// which a full disk can usually still take.
func (g *Gateway) NoteEnded(run *runstate.Run) error {
	if err := (published.Home{Dir: g.options.Home, Opened: g.homeInfo}).Restore(); err != nil {
		return err
	}
	prefix := home.ExpiredPrefix
	if state, _ := run.State(); state.GetEnded().GetCause() == gwv1.EndCause_END_CAUSE_FINISH {
		prefix = home.FinishedPrefix
	}
	if err := syscall.Mknod(g.options.Home.Path(prefix+run.ID()), syscall.S_IFREG|0o600, 0); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

// endNotedRuns ends the runs whose endings are only noted in the home.
func (g *Gateway) endNotedRuns(ctx context.Context) error {
	entries, err := os.ReadDir(string(g.options.Home))
	for _, entry := range entries {
		kind, id, _ := strings.Cut(entry.Name(), "-")
		order, noted := notedEndings[kind+"-"]
		if info, err := entry.Info(); !noted || err != nil || info.Size() > 0 {
			continue
		}
		run, err := g.runs.ByID(id)
		if err != nil {
			return err
		}
		// The note stays until the log has the ending.
		if run == nil || g.runs.End(order, run).Wait(ctx) == nil {
			_ = os.Remove(g.options.Home.Path(entry.Name()))
		}
	}
	return err
}
