// Package review finds the log that a person means: a running gateway's, a stopped one's, or copies.
// It also decides which key that log is checked with.
package review

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"gw/audit"
	"gw/audit/query"
	"gw/audit/verify"
	"gw/gateway/client"
	"gw/gateway/home"
	gwv1 "gw/proto/gw/v1"
)

// Source says which log to read: the files in DB, or else the home's.
type Source struct {
	// DB holds files of logs, or folders of them. Keys holds files with public keys.
	DB, Keys []string
	Home     func() (home.Dir, error)
	// Dial connects as an admin, or fails with client.ErrNotRunning.
	Dial func() (*client.Client, error)
	// Progress begins to show long work.
	Progress func(verb string) Meter
	// Tell says what the reader should know about the answer.
	Tell func(format string, args ...any)
}

// Meter shows how far some work has come, until it is cleared.
type Meter interface {
	Show(done, total uint64)
	Clear()
}

// NamesFiles reports whether the answers must come from files, even if a gateway is running.
func (s *Source) NamesFiles() bool { return len(s.DB)+len(s.Keys) > 0 }

// Location is the files of a log. Reading them fails if a gateway starts meanwhile, and never keeps it waiting.
type Location struct {
	// Paths are as query.Paths gives them.
	Paths []string
	// Home is the home that they belong to, unless DB named them.
	Home home.Dir
	// folders are those of logs that no gateway is writing.
	folders  []string
	snapshot *os.File
	// gatewayKey came with the snapshot, for an admin who may not read the home.
	gatewayKey string
}

// Locate finds the files. A running gateway gives a snapshot in place of its current one.
func (s *Source) Locate(ctx context.Context) (*Location, error) {
	at := new(Location)
	for _, path := range s.DB {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			at.folders = append(at.folders, path)
			at.Paths = append(at.Paths, query.Paths(path, filepath.Join(path, audit.CurrentFile))...)
		} else {
			at.Paths = append(at.Paths, path)
		}
	}
	if len(s.DB) > 0 {
		return at, nil
	}
	return at, s.withHome(func(gw *client.Client) (err error) {
		var status *gwv1.GetStatusResponse
		if at.snapshot, err = os.CreateTemp("", "gw-snapshot-"); err == nil {
			_ = os.Remove(at.snapshot.Name()) // With no name, it goes away however gw ends.
			status, err = s.receiveSnapshot(ctx, gw, at.snapshot)
		}
		if err != nil {
			at.Close()
			return fmt.Errorf("cannot take a snapshot of the log in %s: %w", os.TempDir(), err)
		}
		at.Home, at.gatewayKey = home.Dir(status.GetHome()), status.GetPublicKey()
		at.Paths = query.Paths(status.GetHome(), fmt.Sprintf("/proc/self/fd/%d", at.snapshot.Fd()))
		return nil
	}, func(dir home.Dir) error {
		at.folders = []string{string(dir)}
		at.Home, at.Paths = dir, query.Paths(string(dir), dir.Path(audit.CurrentFile))
		return nil
	})
}

// Open opens the files unchecked.
func (at *Location) Open() (*query.Files, error) {
	files, err := query.OpenFiles(at.Paths)
	return files, explainInUse(err)
}

// checkNewest fails if the files are a stopped gateway's, and its home shows that the log had come further.
func (at *Location) checkNewest(files *query.Files) error {
	if at.Home == "" || at.snapshot != nil {
		return nil
	}
	for _, head := range files.Checkpoints() {
		if err := audit.CheckNewest(string(at.Home), head); err != nil {
			// A gateway that started meanwhile has moved both on.
			return cmp.Or(files.Unchanged(), err)
		}
	}
	return nil
}

// Close gives the snapshot up. Files that are open stay readable.
func (at *Location) Close() { _ = at.snapshot.Close() }

func explainInUse(err error) error {
	if errors.Is(err, audit.ErrInUse) {
		return fmt.Errorf("%w; read a running gateway's log with --home instead of --db, or copy it with `gw audit snapshot`", err)
	}
	return err
}

// withHome works on the home's log: through the gateway if it is running, and otherwise in its folder.
func (s *Source) withHome(running func(*client.Client) error, stopped func(home.Dir) error) error {
	gw, err := s.Dial()
	if err == nil {
		defer gw.Close()
		return running(gw)
	}
	if !errors.Is(err, client.ErrNotRunning) {
		return err
	}
	dir, err := s.HomeWithLog()
	if err != nil {
		return err
	}
	return stopped(dir)
}

// HomeWithLog returns a stopped gateway's home, unless it holds no log.
func (s *Source) HomeWithLog() (home.Dir, error) {
	dir, err := s.Home()
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(dir.Path(audit.CurrentFile)); errors.Is(err, os.ErrNotExist) {
		return "", fmt.Errorf("the gateway is not running and %s holds no audit log; start it with `gw init`, or name a log with --home or --db", dir)
	}
	return dir, nil
}

// Rotate seals the home's current file, and returns its new path.
func (s *Source) Rotate(ctx context.Context) (sealed string, err error) {
	err = s.withHome(func(gw *client.Client) error {
		reply, err := gw.Admin.RotateLog(ctx, &gwv1.RotateLogRequest{})
		sealed = reply.GetSealed()
		return err
	}, func(dir home.Dir) error {
		// The next file must belong to the gateway's user.
		if err := dir.Prepare(); err != nil {
			return err
		}
		log, err := audit.Open(audit.Options{Dir: string(dir), Verify: verify.AtStart})
		if err != nil {
			return err
		}
		sealed, err = log.Rotate()
		return errors.Join(err, log.Close())
	})
	return sealed, err
}

// Snapshot copies the home's current file.
func (s *Source) Snapshot(ctx context.Context, to io.Writer) error {
	return s.withHome(func(gw *client.Client) error {
		_, err := s.receiveSnapshot(ctx, gw, to)
		return err
	}, func(dir home.Dir) error {
		info, err := os.Stat(dir.Path(audit.CurrentFile))
		if err != nil {
			return err
		}
		copied := s.copying(ctx, to, uint64(info.Size()))
		defer copied.meter.Clear()
		return query.SnapshotFile(dir.Path(audit.CurrentFile), copied)
	})
}

// receiveSnapshot copies a running gateway's current file, and returns the gateway's status.
func (s *Source) receiveSnapshot(ctx context.Context, gw *client.Client, to io.Writer) (*gwv1.GetStatusResponse, error) {
	status, err := gw.Admin.GetStatus(ctx, &gwv1.GetStatusRequest{})
	if err != nil {
		return nil, err
	}
	stream, err := gw.Admin.Snapshot(ctx, &gwv1.SnapshotRequest{})
	if err != nil {
		return nil, err
	}
	copied := s.copying(ctx, to, status.GetLogBytes())
	defer copied.meter.Clear()
	return status, client.Each(stream, func(message *gwv1.SnapshotResponse) error {
		_, err := copied.Write(message.GetChunk())
		return err
	})
}

// copyWriter shows how much of a snapshot has passed through it, and stops when the context does.
type copyWriter struct {
	ctx         context.Context
	to          io.Writer
	meter       Meter
	done, total uint64
}

func (s *Source) copying(ctx context.Context, to io.Writer, total uint64) *copyWriter {
	return &copyWriter{ctx: ctx, to: to, meter: s.Progress("Copying the log"), total: total}
}

func (c *copyWriter) Write(chunk []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	c.done += uint64(len(chunk))
	c.meter.Show(c.done, c.total)
	return c.to.Write(chunk)
}
