package supervise

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"gw/janitor/sandbox"
	"gw/janitor/sandbox/network"
)

// confinement is what a keeper makes ready for a confined command while it waits for its job.
type confinement struct {
	box     *sandbox.Sandbox
	network *network.Network
	line    *os.File
	// server is nil until the command has a network of its own.
	server *network.Server
}

func (c *confinement) launch(j *job) (pid int, err error) {
	line, err := network.OpenLine(c.line)
	if err != nil {
		return 0, err
	}
	err = c.box.Enter(j.Plan, j.SharesGroup, func(attr *syscall.SysProcAttr) (err error) {
		if j.Network != nil {
			if err := c.network.Enter(j.Network); err != nil {
				return err
			}
		}
		pid, err = j.start(attr)
		return err
	})
	if err == nil && j.Network != nil {
		c.server = c.network.Serve(j.Network, line)
	}
	return pid, err
}

// settleNetwork does nothing for a command that shares the host's network, or if c is nil.
func (c *confinement) settleNetwork() {
	if c != nil && c.server != nil {
		c.server.Settle()
	}
}

// launch starts the job's command as a child of the keeper.
func launch(j *job, confined *confinement) (pid int, err error) {
	if confined != nil {
		return confined.launch(j)
	}
	if listedPID() != os.Getpid() {
		return 0, errors.New("/proc shows another PID namespace, so the run's processes could not be found; mount a /proc for this one")
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	return j.start(&syscall.SysProcAttr{})
}

// start finds and starts the command as a shell would.
func (j *job) start(attr *syscall.SysProcAttr) (int, error) {
	search := "/usr/local/bin:/usr/bin:/bin"
	for _, entry := range j.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			search = value
		}
	}
	if err := os.Setenv("PATH", search); err != nil {
		return 0, err
	}
	path := j.Args[0]
	if !strings.Contains(path, "/") {
		var err error
		path, err = exec.LookPath(path)
		if err != nil && !errors.Is(err, exec.ErrDot) {
			return 0, &StartError{Message: fmt.Sprintf("the command %q is not in PATH", j.Args[0]), Code: 127}
		}
	}
	attr.Setpgid = !j.SharesGroup
	process := &syscall.ProcAttr{Env: j.Env, Files: []uintptr{0, 1, 2}, Sys: attr}
	pid, err := syscall.ForkExec(path, j.Args, process)
	if errors.Is(err, unix.ENOEXEC) {
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, j.Args[1:]...), process)
	}
	switch {
	case err == nil:
		return pid, nil
	case j.Confined && (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EPERM)):
		return 0, sandbox.Forbidden(err)
	case errors.Is(err, unix.ENOENT):
		return 0, &StartError{Message: fmt.Sprintf("cannot run %s: it, or its interpreter, does not exist", path), Code: 127}
	default:
		return 0, &StartError{Message: fmt.Sprintf("cannot run %s: %v", path, err), Code: 126}
	}
}
