package home

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// DaemonLockFile is empty. A daemon holds a POSIX lock on it, which is the kind whose holder the kernel names.
// It only tells a daemon from a command that has the home open: the log's lock is what keeps a second gw out.
const DaemonLockFile = "daemon.lock"

// DaemonLock marks a home as served by this process, from Restore until Close.
type DaemonLock struct {
	path string
	file *os.File
	info os.FileInfo
}

// NewDaemonLock returns a lock that is not yet held.
func (d Dir) NewDaemonLock() *DaemonLock { return &DaemonLock{path: d.Path(DaemonLockFile)} }

// Path is the locked file's.
func (l *DaemonLock) Path() string { return l.path }

// Intact reports whether the locked file is still in the home.
func (l *DaemonLock) Intact() bool {
	info, err := os.Stat(l.path)
	return err == nil && os.SameFile(info, l.info)
}

// Restore takes the lock on the file that is in the home now.
func (l *DaemonLock) Restore() (err error) {
	l.Close()
	l.file, err = os.OpenFile(l.path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err := unix.FcntlFlock(l.file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return fmt.Errorf("cannot lock %s: %w", l.path, err)
	}
	l.info, err = l.file.Stat()
	return err
}

// Close gives the lock up.
func (l *DaemonLock) Close() {
	_ = l.file.Close()
	l.info = nil
}

// LockedBy reports whether another process is the home's daemon. The PID is 0 for one in another PID namespace.
// The daemon itself must not call it: closing any descriptor of the file would release its lock.
func (d Dir) LockedBy() (pid int, locked bool) {
	file, err := os.Open(d.Path(DaemonLockFile))
	if err != nil {
		return 0, false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	if unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return 0, false
	}
	return max(int(lock.Pid), 0), true
}
