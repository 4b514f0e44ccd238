// Package mark tells the processes of a confined run from all others.
package mark

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A confined process is marked by its hard RLIMIT_LOCKS. The kernel does not enforce that limit, but
// it hands it to every descendant, shows it to every user, and lets no user namespace raise it. Each
// confinement lowers it by one from unmarked, so a lower value means a run further in.
const unmarked = 32

var errPeerGone = errors.New("the caller exited before it could be identified")

func ownMark() (uint64, error) {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_LOCKS, &limit)
	return min(limit.Max, unmarked), err
}

// Inside reports whether this process is in a confined run.
func Inside() bool {
	own, err := ownMark()
	return err == nil && own < unmarked
}

// Set marks this process, and all that it starts, for good.
func Set() error {
	own, err := ownMark()
	if err != nil {
		return err
	}
	if own == 0 {
		return errors.New("the hard limit on file locks (ulimit -Hx) is 0, and gw marks a run by lowering it; raise it")
	}
	return unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: own - 1, Max: own - 1})
}

// Confined reports whether the peer of a Unix connection is inside a confined run that this process
// is not in. It keeps no state. After an error nothing is known, and the peer must be refused.
//
// A peer outside this process's PID namespace cannot be inspected. It counts as confined if this
// process is, since it may then belong to another run.
func Confined(conn syscall.Conn) (bool, error) {
	own, err := ownMark()
	if err != nil {
		return false, err
	}
	pidfd, visible, err := peer(conn)
	if err != nil || !visible {
		return own < unmarked, err
	}
	defer unix.Close(pidfd)
	info := fmt.Sprintf("/proc/self/fdinfo/%d", pidfd)
	pid, err := lastWord(info, "Pid:", 0)
	if err != nil {
		return false, err
	}
	hard, err := lastWord("/proc/"+pid+"/limits", "Max file locks", 1)
	// The number named the peer throughout only if the peer still has it.
	if after, _ := lastWord(info, "Pid:", 0); after != pid || pid == "-1" {
		return false, errPeerGone
	}
	if err != nil {
		return false, fmt.Errorf("cannot tell whether the caller is confined: %w; let the gateway see other users' processes in /proc", err)
	}
	if hard == "unlimited" {
		return false, nil
	}
	theirs, err := strconv.ParseUint(hard, 10, 64)
	return theirs < own, err
}

// peer opens a pidfd for the process that connected.
func peer(conn syscall.Conn) (pidfd int, visible bool, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, false, err
	}
	failure := raw.Control(func(fd uintptr) {
		var cred *unix.Ucred
		if cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err != nil || cred.Pid == 0 {
			return
		}
		visible = true
		pidfd, err = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PEERPIDFD)
		if errors.Is(err, unix.ENOPROTOOPT) { // Before Linux 6.5.
			pidfd, err = unix.PidfdOpen(int(cred.Pid), 0)
		}
	})
	return pidfd, visible, errors.Join(failure, err)
}

// lastWord returns the word that is fromEnd places before the end of the line with the given label.
func lastWord(path, label string, fromEnd int) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		rest, found := strings.CutPrefix(line, label)
		if words := strings.Fields(rest); found && len(words) > fromEnd {
			return words[len(words)-1-fromEnd], nil
		}
	}
	return "", fmt.Errorf("%s has no line %q", path, label)
}
