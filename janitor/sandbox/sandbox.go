// Package sandbox decides which files a confined command sees, and closes the ways out that namespaces
// leave open.
//
// The caller makes a Plan, and starts a keeper with KeeperAttr. The keeper calls New, and Enter once it has the plan.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"gw/janitor/mark"
	"gw/janitor/proc"
)

// Sandbox is a thread of the keeper that starts the command. Mounts, Landlock and seccomp bind one
// thread and what it forks, so the rest of the keeper stays as it was.
type Sandbox struct {
	work chan func()
}

// New starts the sandbox's thread.
func New() *Sandbox {
	s := &Sandbox{work: make(chan func())}
	go func() {
		runtime.LockOSThread() // Never unlocked, so the thread ends with this goroutine.
		(<-s.work)()
	}()
	return s
}

// Enter applies the plan, and then calls start on the sandbox's thread with the attributes for the command's
// process. sharesGroup says that the command will be in a process group with others. Call Enter once.
func (s *Sandbox) Enter(plan *Plan, sharesGroup bool, start func(*syscall.SysProcAttr) error) error {
	// In a second user namespace the command has no power over the keeper or its mounts, even as root.
	attr, err := userNamespace()
	if err != nil {
		return err
	}
	done := make(chan error)
	s.work <- func() {
		v, err := confine(plan, sharesGroup)
		if err != nil {
			done <- err
			return
		}
		done <- start(attr)
		v.keepFilesCovered()
	}
	return <-done
}

// confine prepares this thread to start the command.
func confine(plan *Plan, sharesGroup bool) (*view, error) {
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_FS); err != nil {
		return nil, Forbidden(err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return nil, Forbidden(err)
	}
	v, err := planView(plan.Paths, plan.Usual)
	if err != nil {
		return nil, err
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
	if err := v.mount(plan); err != nil {
		return nil, err
	}
	// The old working directory would still lead into whatever was mounted over it. One that this user
	// cannot reach by name has nothing mounted over it.
	if err := unix.Chdir(dir); err != nil && !errors.Is(err, unix.EACCES) {
		return nil, fmt.Errorf("a run cannot work in %s (%w); change to another directory", dir, err)
	}
	if err := errors.Join(mark.Set(), restrict(sharesGroup)); err != nil {
		return nil, fmt.Errorf("cannot confine the command: %w", err)
	}
	return v, nil
}

// closeLeaks withholds the inherited descriptors that lead to what is hidden. Any folder does, by "..".
func closeLeaks(v *view) error {
	fds, err := proc.Inherited()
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
