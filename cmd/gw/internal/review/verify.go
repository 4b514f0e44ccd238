package review

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"gw/audit"
	"gw/audit/query"
	"gw/audit/verify"
	"gw/gateway"
	"gw/gateway/config"
)

// Anchors say where checkpoints were kept.
type Anchors struct {
	Files []string
	// Fleet adds those that the home's node published to etcd.
	Fleet bool
}

// Verify checks the log, and leaves its files open.
func (s *Source) Verify(ctx context.Context, anchors Anchors) (*query.Files, *verify.Report, error) {
	keys, err := s.keys()
	if err != nil {
		return nil, nil, err
	}
	// Checkpoints are read before the log is copied: a newer one would look like a rollback.
	checkpoints, err := s.checkpoints(ctx, anchors)
	if err != nil {
		return nil, nil, err
	}
	at, err := s.Locate(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer at.Close()
	if len(keys) == 0 {
		key, err := s.homeKey(at)
		if err != nil {
			return nil, nil, err
		}
		keys = append(keys, key)
	}
	return s.verify(ctx, at, verify.Options{Keys: keys, Checkpoints: checkpoints})
}

// Files opens the log's files. With keys it verifies them first.
func (s *Source) Files(ctx context.Context) (*query.Files, error) {
	keys, err := s.keys()
	if err != nil {
		return nil, err
	}
	at, err := s.Locate(ctx)
	if err != nil {
		return nil, err
	}
	defer at.Close()
	if len(keys) == 0 {
		files, err := at.openWithEndedRuns()
		if err != nil {
			return nil, err
		}
		if err := at.checkNewest(files); err != nil {
			s.Tell("%v", err)
		}
		return files, nil
	}
	files, report, err := s.verify(ctx, at, verify.Options{Keys: keys})
	if err == nil && !report.OK {
		_ = files.Close()
		return nil, fmt.Errorf("the log fails verification: %s; leave out --key to read it unchecked", report.Problems[0])
	}
	return files, err
}

func (at *Location) openWithEndedRuns() (*query.Files, error) {
	files, err := at.Open()
	if err != nil {
		return nil, err
	}
	for _, dir := range at.folders {
		if err := files.AddEndedRuns(dir); err != nil {
			return nil, errors.Join(explainInUse(err), files.Close())
		}
	}
	return files, nil
}

func (s *Source) verify(ctx context.Context, at *Location, options verify.Options) (*query.Files, *verify.Report, error) {
	meter := s.Progress("Verifying")
	defer meter.Clear()
	options.Progress = meter.Show
	// Every record is garbage at once, so the default would collect too often.
	defer debug.SetGCPercent(debug.SetGCPercent(150))
	files, report, err := verify.Open(ctx, at.Paths, options)
	if err != nil {
		return nil, nil, explainInUse(err)
	}
	if err := at.checkNewest(files); err != nil {
		report.OK, report.Problems = false, append(report.Problems, err.Error())
	}
	if at.snapshot != nil {
		for i, problem := range report.Problems {
			report.Problems[i] = strings.ReplaceAll(problem, at.Paths[len(at.Paths)-1], at.Home.Path(audit.CurrentFile))
		}
	}
	return files, report, nil
}

func (s *Source) keys() (keys []verify.Key, _ error) {
	for _, path := range s.Keys {
		key, err := verify.ReadKey(path)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// homeKey stands in for a key that was not given. The one inside a log proves nothing: whoever forges the log chooses it.
func (s *Source) homeKey(at *Location) (key verify.Key, err error) {
	dir := at.Home
	if dir == "" {
		dir, err = s.Home()
	}
	if err == nil {
		key, err = verify.ReadKey(dir.Path(audit.PublicKeyFile))
	}
	if errors.Is(err, os.ErrPermission) {
		key, err = verify.ParseKey(at.gatewayKey)
	}
	if err != nil {
		return key, fmt.Errorf("there is no public key in the home %s to verify with; pass --key FILE, with a copy of audit.pub that you got apart from the log", dir)
	}
	return key, nil
}

func (s *Source) checkpoints(ctx context.Context, anchors Anchors) (all []audit.Checkpoint, _ error) {
	for _, path := range anchors.Files {
		found, err := verify.ReadCheckpoints(path)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	if !anchors.Fleet {
		return all, nil
	}
	dir, err := s.Home()
	if err != nil {
		return nil, err
	}
	settings, err := config.Load(dir.Config())
	if err != nil {
		return nil, err
	}
	if settings.Fleet == nil {
		return nil, fmt.Errorf("--fleet needs a [fleet] table in %s", dir.Config())
	}
	published, err := gateway.FleetCheckpoints(ctx, settings.Fleet)
	return append(all, published...), err
}
