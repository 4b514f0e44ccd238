// Package sandbox decides which files a sealed command sees, and closes the ways out that namespaces
// leave open.
//
// The command's view is a list of what is there: the system, the working folder, folders of the run's own,
// and the user's toolchains. All else is absent. The caller locates a Site, builds a View for it, and starts a
// keeper with KeeperAttr. The keeper calls New, and Enter once it has the view's Plan.
package sandbox

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gw/janitor/mark"
)

// Sandbox is a thread of the keeper that starts the command. Mounts, Landlock and seccomp bind one
// thread and what it forks, so the rest of the keeper stays as it was.
type Sandbox struct {
	work chan func(*mounter, error)
	// reopened is set by Enter.
	reopened []reopened
}

// New starts the sandbox's thread, which mounts the system while the caller makes the plan.
func New() *Sandbox {
	s := &Sandbox{work: make(chan func(*mounter, error))}
	go func() {
		runtime.LockOSThread() // Never unlocked, so the thread ends with this goroutine.
		m, err := mountSystem()
		(<-s.work)(m, err)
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
	// A home stays in use until its run's processes are gone, whatever becomes of the caller.
	for _, dir := range plan.Locks {
		fd, err := unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = unix.Flock(fd, unix.LOCK_SH)
		}
		if err != nil {
			return fmt.Errorf("cannot lock %s: %w", dir, err)
		}
	}
	done := make(chan error)
	s.work <- func(m *mounter, err error) {
		if err == nil {
			err = confine(m, plan, sharesGroup)
		}
		if err != nil {
			done <- err
			return
		}
		s.reopened = m.reopened
		done <- start(attr)
		keepCovered(plan.Entries)
	}
	return <-done
}

// Leave is called once the command's processes are gone. It moves the caller's files as far as they read them.
func (s *Sandbox) Leave() {
	for _, file := range s.reopened {
		_ = copyOffset(file.original, file.copy)
	}
}

// confine prepares this thread to start the command.
func confine(m *mounter, plan *Plan, sharesGroup bool) error {
	if err := m.closeLeaks(plan.Hidden); err != nil {
		return err
	}
	if err := m.apply(plan); err != nil {
		return err
	}
	if err := unix.Chdir(plan.Dir); err != nil {
		return fmt.Errorf("a run cannot work in %s (%w); change to another directory", plan.Dir, err)
	}
	if err := errors.Join(mark.Set(), restrict(sharesGroup)); err != nil {
		return fmt.Errorf("cannot seal the command: %w", err)
	}
	return nil
}

// keepCovered does not return while there are hidden files. A cover falls off when its file is replaced
// from outside, as an editor does, and Linux has no way to prevent that.
func keepCovered(all entries) {
	var files []string
	for path, e := range all {
		if e.Kind == content && len(e.Content) == 0 {
			files = append(files, path)
		}
	}
	for len(files) > 0 {
		time.Sleep(50 * time.Millisecond)
		for _, path := range files {
			var stat unix.Statx_t
			err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE, &stat)
			if kind := stat.Mode & unix.S_IFMT; err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 && (kind == unix.S_IFREG || kind == unix.S_IFSOCK) {
				_ = bindInView(emptyFile, path, attrReadOnly)
			}
		}
	}
}
