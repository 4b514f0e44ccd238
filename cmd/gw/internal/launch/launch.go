// Package launch starts a home's daemon in the background, and stops it.
package launch

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gw/gateway/client"
	"gw/gateway/home"
	gwv1 "gw/proto/gw/v1"
)

const startTimeout = 90 * time.Second

// Daemon is a gateway that has answered.
type Daemon struct {
	PID uint32
	// Unit is its systemd user unit, if it has one. Otherwise its output goes to the file Log.
	Unit, Log string
}

// Options say what to start.
type Options struct {
	// Program is the absolute path of gw.
	Program string
	Home    home.Dir
	// Env is the environment of a daemon that is not a unit.
	Env []string
	// Detach does without systemd.
	Detach bool
}

// Start runs `gw serve`: as a unit where the user has a systemd manager, and otherwise in a session
// of its own. It returns once the daemon answers.
func Start(ctx context.Context, options Options) (daemon Daemon, err error) {
	dir := options.Home
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("the gateway has not answered in %v; see `gw status`", startTimeout))
	defer cancel()
	var failed <-chan error
	if !options.Detach && systemctl(ctx, "show-environment") == nil {
		daemon.Unit, err = startUnit(ctx, options.Program, dir)
	} else {
		daemon.Log = dir.Path("gw.log")
		failed, err = startDetached(options, daemon.Log)
	}
	for err == nil {
		select {
		case err = <-failed:
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-time.After(10 * time.Millisecond):
		}
		// A daemon that lost the home to another has failed, but the home is served.
		daemon.PID = answering(ctx, dir)
		if daemon.PID != 0 {
			return daemon, nil
		}
	}
	return daemon, err
}

// answering returns the PID of the home's daemon, or 0.
func answering(ctx context.Context, dir home.Dir) uint32 {
	gw, err := client.Dial(dir.AdminSocket(), "")
	if err != nil {
		return 0
	}
	defer gw.Close()
	status, _ := gw.Admin.GetStatus(ctx, &gwv1.GetStatusRequest{})
	return status.GetPid()
}

// startDetached returns a channel that gets the daemon's own words if it exits.
func startDetached(options Options, logPath string) (<-chan error, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	earlier, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	// Whoever waits on a pipe that this process inherited must not wait for the daemon too.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	serve := exec.Command(options.Program, "serve", "--home", string(options.Home))
	serve.Dir, serve.Env, serve.Stdout, serve.Stderr = "/", options.Env, log, log
	serve.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := serve.Start(); err != nil {
		return nil, err
	}
	failed := make(chan error, 1)
	go func() {
		_ = serve.Wait()
		output, _ := os.ReadFile(logPath)
		said := string(output[min(int(earlier), len(output)):])
		// Its log and a checkpoint may come before its error.
		if _, cause, found := strings.Cut("\n"+said, "\ngw: "); found {
			said = cause
		}
		failed <- fmt.Errorf("the gateway did not start (%v): %s", serve.ProcessState, strings.TrimSpace(said))
	}()
	return failed, nil
}
