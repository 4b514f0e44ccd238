package gateway

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"

	"gw/channels/printable"
	"gw/gateway/home"
	"gw/gateway/internal/action"
	"gw/gateway/internal/admin"
	"gw/gateway/internal/door/rpc"
	"gw/gateway/internal/protocol/all"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

const (
	// DrainTime is how long actions in flight may go on once the daemon is told to stop.
	DrainTime = 5 * time.Second
	// closeTime is how long callers then have to take their last messages.
	closeTime = 500 * time.Millisecond
)

// Serve opens the doors, calls ready, and serves until ctx ends. It then refuses new actions, lets
// those in flight finish for DrainTime, cuts the rest off, and records its stop.
func (g *Gateway) Serve(ctx context.Context, ready func()) error {
	settings := g.Config()
	g.startedAt, g.stopping = time.Now(), ctx
	g.socketDir = cmp.Or(settings.SocketDir, g.options.Home.DefaultSocketDir())
	folder, err := claimSocketDir(g.socketDir)
	if err != nil {
		return err
	}
	defer folder.Close()

	g.learnSecrets(ctx, settings)
	g.recordStart()
	defer g.events.start()()
	if settings.Fleet != nil {
		if err := g.joinFleet(settings.Fleet); err != nil {
			g.recordStop()
			return err
		}
		defer g.fleet.Close()
	}
	defer g.recordStop()
	if err := g.finishNotedRuns(ctx); err != nil {
		return err
	}

	doors := &doors{failed: make(chan error, 1)}
	defer doors.close()
	if err := g.openDoors(doors); err != nil {
		return err
	}
	for _, warning := range settings.Warnings {
		g.logger.Warn(warning)
	}
	g.logger.Info("serving", "home", g.options.Home, "socket", g.ActionSocket(), "version", g.options.Version)
	ready()

	select {
	case <-ctx.Done():
	case err = <-doors.failed:
	}
	g.drain()
	return err
}

// finishNotedRuns ends the runs whose commands exited while the gateway was down.
func (g *Gateway) finishNotedRuns(ctx context.Context) error {
	entries, err := os.ReadDir(string(g.options.Home))
	for _, entry := range entries {
		id, noted := strings.CutPrefix(entry.Name(), home.FinishedPrefix)
		if !noted {
			continue
		}
		run, err := g.runs.ByID(id)
		if err != nil {
			return err
		}
		// The note stays until the log has the ending.
		if run == nil || g.runs.End(runstate.Order{Cause: gwv1.EndCause_END_CAUSE_FINISH}, run).Wait(ctx) == nil {
			_ = os.Remove(g.options.Home.Path(entry.Name()))
		}
	}
	return err
}

func (g *Gateway) recordStart() {
	node, _ := os.Hostname()
	if fleet := g.Config().Fleet; fleet != nil {
		node = fleet.Node
	}
	started := &gwv1.DaemonStarted{Version: g.options.Version, Node: printable.UTF8([]byte(node)), Uid: uint32(os.Geteuid()), Pid: uint32(os.Getpid())}
	record := func() error {
		return cmp.Or(g.path.Record(&gwv1.Record{Event: &gwv1.Record_DaemonStarted{DaemonStarted: started}}), g.recordConfig(g.Config(), nil))
	}
	if err := record(); err != nil {
		// A daemon on a full disk must still be able to end runs. It admits nothing until its start is recorded.
		g.logger.Error("refusing every action", "error", err)
		g.runs.Bar(action.AsError(err, gwv1.Reason_REASON_AUDIT_UNAVAILABLE))
		go func() {
			for g.log.Err() != nil || record() != nil {
				select {
				case <-g.stopping.Done():
					return
				case <-time.After(100 * time.Millisecond):
				}
			}
			g.runs.Unbar(gwv1.Reason_REASON_AUDIT_UNAVAILABLE)
		}()
	}
}

func (g *Gateway) recordStop() {
	g.runs.FlushCounts()
	if err := g.path.Record(&gwv1.Record{Event: &gwv1.Record_DaemonStopped{DaemonStopped: &gwv1.DaemonStopped{}}}); err != nil {
		g.logger.Error("the stop was not recorded", "error", err)
	}
	g.logger.Info("stopped")
}

func (g *Gateway) openDoors(doors *doors) error {
	if err := g.openMetrics(doors); err != nil {
		return err
	}
	if err := g.openProxy(doors); err != nil {
		return err
	}
	actions, err := listen(g.ActionSocket(), 0o666)
	if err != nil {
		return err
	}
	doors.serveGRPC(g.newServer(gwv1.Door_DOOR_ACTION), actions)

	// The admin socket comes last: whoever waits for it finds every door open.
	admins, err := g.listenForAdmins()
	if err != nil {
		return err
	}
	doors.serveGRPC(g.newServer(gwv1.Door_DOOR_ADMIN), admins)
	return nil
}

func (g *Gateway) newServer(kind gwv1.Door) *grpc.Server {
	operations := admin.New(admin.Options{
		Daemon: g, Path: g.path, Log: g.log, Runs: g.runs, Secrets: g.secrets, Clock: g.clock, Fleet: g.fleet, Stopping: g.stopping.Done(),
	})
	return rpc.NewServer(rpc.Options{Kind: kind, Path: g.path, Admin: operations, Protocols: all.Protocols, Logger: g.logger})
}

func (g *Gateway) listenForAdmins() (net.Listener, error) {
	usual, moved := g.options.Home.AdminSocket(), g.Config().AdminSocket
	if moved == "" || moved == usual {
		return listen(usual, 0o600)
	}
	if err := os.Remove(usual); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(moved), 0o755), os.Symlink(moved, usual)); err != nil {
		return nil, err
	}
	// Anyone may connect: peer credentials decide who is an admin.
	return listen(moved, 0o666)
}

func (g *Gateway) drain() {
	g.runs.Bar(action.ErrStopping)
	ctx, cancel := context.WithTimeout(context.Background(), DrainTime)
	defer cancel()
	if !g.runs.Drain(ctx) {
		g.runs.CutAll(action.ErrStopping)
		g.runs.Drain(context.Background())
	}
}

// ServeAdmin serves only the admin service, on a socket of the caller's, until stop is called. It lets
// the CLI work on a home whose daemon is not running.
func (g *Gateway) ServeAdmin(socket string) (stop func(), err error) {
	listener, err := listen(socket, 0o600)
	if err != nil {
		return nil, err
	}
	doors := &doors{failed: make(chan error, 1)}
	doors.serveGRPC(g.newServer(gwv1.Door_DOOR_ADMIN), listener)
	return doors.close, nil
}

// doors are the servers that are running.
type doors struct {
	failed  chan error
	closers []func()
	serving sync.WaitGroup
}

// serve runs one server. Its shut function must return in bounded time, with no handler left running.
func (d *doors) serve(run func() error, shut func()) {
	d.closers = append(d.closers, shut)
	d.serving.Go(func() {
		select {
		case d.failed <- run():
		default:
		}
	})
}

func (d *doors) serveGRPC(server *grpc.Server, listener net.Listener) {
	d.serve(func() error { return server.Serve(listener) }, func() {
		// GracefulStop alone would wait for ever on an open stream.
		defer time.AfterFunc(closeTime, server.Stop).Stop()
		server.GracefulStop()
	})
}

func (d *doors) close() {
	for _, shut := range d.closers {
		d.serving.Go(shut)
	}
	d.serving.Wait()
}
