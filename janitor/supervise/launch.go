package supervise

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"gw/janitor/mark"

	"golang.org/x/sys/unix"
)

// launch starts the job's command as a child of the keeper.
func launch(j *job) (pid int, err error) {
	if !j.Confined {
		if listedPID() != os.Getpid() {
			return 0, errors.New("/proc shows another PID namespace, so the run's processes could not be found; mount a /proc for this one")
		}
		if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
			return 0, err
		}
		return j.start(&syscall.SysProcAttr{})
	}
	// In a second user namespace the command has no power over the keeper or its mounts, even as root.
	attr, err := userNamespace()
	if err != nil {
		return 0, err
	}
	// Mounts, Landlock and seccomp bind one thread and what it forks. This one is never unlocked, so
	// the rest of the keeper stays as it was.
	done := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		var v *view
		if v, err = j.confine(); err != nil {
			close(done)
			return
		}
		pid, err = j.start(attr)
		close(done)
		v.keepFilesCovered()
	}()
	<-done
	return pid, err
}

// confine prepares this thread to start the command.
func (j *job) confine() (*view, error) {
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_FS); err != nil {
		return nil, forbidden(err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return nil, forbidden(err)
	}
	v, err := planView(j.Paths, j.Usual)
	if err != nil {
		return nil, err
	}
	for name, socket := range j.Sockets {
		if slices.Contains(j.Env, name+"="+socket) && v.hides(resolve(socketPath(socket))) {
			j.Env = without(j.Env, []string{name})
		}
	}
	dir, err := unix.Getwd()
	if err != nil {
		return nil, fmt.Errorf("cannot tell the working directory (%w); change to another", err)
	}
	if v.hides(dir) {
		return nil, fmt.Errorf("the working directory %s is hidden from runs; change to another", dir)
	}
	if err := closeLeaks(v); err != nil {
		return nil, err
	}
	if err := v.mount(); err != nil {
		return nil, err
	}
	// The old working directory would still lead into whatever was mounted over it. One that this user
	// cannot reach by name has nothing mounted over it.
	if err := unix.Chdir(dir); err != nil && !errors.Is(err, unix.EACCES) {
		return nil, fmt.Errorf("a run cannot work in %s (%w); change to another directory", dir, err)
	}
	if err := errors.Join(mark.Set(), restrict(j.SharesGroup)); err != nil {
		return nil, fmt.Errorf("cannot confine the command: %w", err)
	}
	return v, nil
}

// closeLeaks withholds the inherited descriptors that lead to what is hidden. Any folder does, by "..".
func closeLeaks(v *view) error {
	fds, err := inherited()
	for _, fd := range fds {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return err
		}
		path, _ := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", fd))
		switch kind := stat.Mode & unix.S_IFMT; {
		case fd <= 2 && kind == unix.S_IFDIR:
			return fmt.Errorf("descriptor %d is the folder %s, which would lead out of the confinement; redirect it to a file", fd, path)
		case fd > 2 && (kind == unix.S_IFDIR || kind == unix.S_IFSOCK || v.hides(path)):
			unix.CloseOnExec(fd)
		}
	}
	return err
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
		if path, err = exec.LookPath(path); err != nil && !errors.Is(err, exec.ErrDot) {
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
		return 0, forbidden(err)
	case errors.Is(err, unix.ENOENT):
		return 0, &StartError{Message: fmt.Sprintf("cannot run %s: it, or its interpreter, does not exist", path), Code: 127}
	default:
		return 0, &StartError{Message: fmt.Sprintf("cannot run %s: %v", path, err), Code: 126}
	}
}

// userNamespace describes a new user namespace in which every ID keeps its number. Root maps all
// the IDs that it has, so that it keeps its access to other users' files; others may map only their own.
func userNamespace() (*syscall.SysProcAttr, error) {
	attr := &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
	}
	if os.Geteuid() != 0 {
		return attr, nil
	}
	uids, uidErr := os.ReadFile("/proc/self/uid_map")
	gids, gidErr := os.ReadFile("/proc/self/gid_map")
	setgroups, err := os.ReadFile("/proc/self/setgroups")
	if err := errors.Join(uidErr, gidErr, err); err != nil {
		return nil, forbidden(err)
	}
	attr.UidMappings, attr.GidMappings = sameIDs(string(uids)), sameIDs(string(gids))
	attr.GidMappingsEnableSetgroups = strings.HasPrefix(string(setgroups), "allow")
	return attr, nil
}

func sameIDs(table string) (ranges []syscall.SysProcIDMap) {
	for line := range strings.Lines(table) {
		var first, outside, size int
		if _, err := fmt.Sscan(line, &first, &outside, &size); err == nil {
			ranges = append(ranges, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
		}
	}
	return ranges
}
