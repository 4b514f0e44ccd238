// Package gateway performs actions for runs with credentials that they never see.
//
// Every door translates its protocol into a Call and hands it to Gateway.Execute. action.go is the
// whole path of an action, top to bottom.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"gw/audit"
	"gw/channels/printable"
	"gw/channels/redact"
	"gw/gateway/config"
	"gw/gateway/home"
	"gw/gateway/internal/fleet"
	"gw/gateway/internal/secrets"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

// Options say which home to open, and how.
type Options struct {
	Home    home.Dir
	Version string
	// Log receives the structured log, and Checkpoints the signed heads. Nil discards.
	Log, Checkpoints io.Writer
	// Clock replaces the machine's.
	Clock *runstate.Clock
}

// Gateway is an open home. Only one process can have a home open.
type Gateway struct {
	options   Options
	clock     runstate.Clock
	logger    *slog.Logger
	redactor  *redact.Redactor
	log       *audit.Log
	secrets   *secrets.Store
	runs      *runstate.Registry
	approvals approvals
	events    *events
	// metrics is nil unless gw.toml asks for them.
	metrics *metrics

	// swapping orders a change of configuration against admissions, so that the log shows which
	// configuration admitted each action. Admissions only read-lock it.
	swapping sync.RWMutex
	setup    atomic.Pointer[setup]

	// Set by Serve.
	startedAt time.Time
	socketDir string
	proxy     *proxy
	stopping  context.Context
	// fleet is nil for a gateway that stands alone.
	fleet *fleet.Node
}

// ErrHomeInUse means that a daemon, or a command that works without one, has the home open.
var ErrHomeInUse = errors.New("another gw is already running")

// Open opens a home, creating whatever is missing. It listens on nothing.
func Open(options Options) (g *Gateway, err error) {
	g = &Gateway{options: options, redactor: redact.New(), stopping: context.Background()}
	g.logger = slog.New(slog.NewTextHandler(redactedLines{cmp.Or(options.Log, io.Discard), g.redactor}, nil))
	if options.Clock != nil {
		g.clock = *options.Clock
	} else if g.clock, err = runstate.SystemClock(); err != nil {
		return nil, fmt.Errorf("gw needs /proc: %w", err)
	}
	if err := options.Home.Prepare(); err != nil {
		return nil, err
	}
	if err := config.WriteDefault(options.Home.Config()); err != nil {
		return nil, err
	}
	settings, err := config.Load(options.Home.Config())
	if err != nil {
		return nil, err
	}

	if settings.Metrics != "" {
		g.metrics = newMetrics()
	}

	// The log's lock is the home's, so nothing that changes state comes before it.
	g.log, err = audit.Open(audit.Options{
		Dir: string(options.Home), RotateAt: int64(settings.RotateAt), OnCommit: g.metrics.committed,
		Now: func() time.Time { return time.Unix(0, g.now()) },
		OnRotate: func(sealed string, err error) {
			if err != nil {
				g.logger.Error("the log could not be rotated", "error", err)
			} else {
				g.logger.Info("rotated the log", "sealed", sealed)
			}
		},
	})
	if errors.Is(err, audit.ErrInUse) {
		return nil, fmt.Errorf("%w on %s; `gw status` shows it, and --home chooses another home", ErrHomeInUse, options.Home)
	}
	if err != nil {
		return nil, err
	}
	if err := g.openState(settings); err != nil {
		return nil, errors.Join(err, g.log.Close())
	}
	return g, nil
}

func (g *Gateway) openState(settings *config.Config) (err error) {
	if g.secrets, err = secrets.Open(string(g.options.Home), g.redactor); err != nil {
		return err
	}
	g.secrets.SetSources(settings.Secrets)
	g.setup.Store(newSetup(settings, nil))
	g.events = newEvents(g)
	g.runs, err = runstate.Open(g.log, g.clock, runstate.Events{DeadlineNear: g.events.deadlineNear, LateAttempt: g.events.lateAttempt})
	return err
}

// Close closes the home. Serve must have returned.
func (g *Gateway) Close() error {
	g.runs.Close()
	g.setup.Load().retire(nil)
	return errors.Join(g.secrets.Close(), g.log.Close())
}

// Logger is the gateway's structured log, which is redacted.
func (g *Gateway) Logger() *slog.Logger { return g.logger }

// now is the time for a record. It spares the system call that the boot clock takes.
func (g *Gateway) now() int64 {
	if g.options.Clock != nil {
		return g.clock.Now().Wall
	}
	return time.Now().UnixNano()
}

// record writes an event that needs no order against admissions, and waits until it is durable.
func (g *Gateway) record(record *gwv1.Record) error {
	record.Time = g.now()
	if err := g.log.Append(record).Wait(); err != nil {
		return runstate.Unrecordable(err)
	}
	return nil
}

// clean takes secrets and run tokens out of a text.
func (g *Gateway) clean(text string) string {
	return runstate.MaskTokens(g.redactor.String(text), redact.Marker)
}

// cleanText is clean for a field that protobuf requires to be UTF-8.
func (g *Gateway) cleanText(text string) string { return printable.UTF8([]byte(g.clean(text))) }

// recordable is a caller's text as the log keeps it. Redacting comes first, or a cut could leave half a secret.
func (g *Gateway) recordable(text string, limit int) []byte {
	if text = g.clean(text); len(text) > limit {
		return fmt.Appendf(nil, "%s[%d more bytes]", text[:limit], len(text)-limit)
	}
	return []byte(text)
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
