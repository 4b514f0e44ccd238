package launch

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"gw/gateway/client"
)

// stopTimeout is well above the sum of the daemon's own bounds, so only a disk that hangs exceeds it.
const stopTimeout = time.Minute

// Stop sends TERM to the daemon that find names, and returns once it has exited.
func Stop(find func() (pid int, running bool)) error {
	pid, running := find()
	if !running {
		return client.ErrNotRunning
	}
	daemon, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return refusedStop(err)
	}
	defer unix.Close(daemon)
	// If that PID is found again, the descriptor is of the daemon and not of a process that took its number.
	switch again, running := find(); {
	case !running:
		return nil
	case again != pid:
		return errors.New("the gateway has just been restarted; repeat this to stop the new one")
	}
	if err := unix.PidfdSendSignal(daemon, unix.SIGTERM, nil, 0); err != nil {
		return refusedStop(err)
	}
	// A daemon that was suspended, as by Ctrl-Z, gets TERM only once it runs.
	_ = unix.PidfdSendSignal(daemon, unix.SIGCONT, nil, 0)
	for deadline := time.Now().Add(stopTimeout); time.Now().Before(deadline); {
		exited, err := unix.Poll([]unix.PollFd{{Fd: int32(daemon), Events: unix.POLLIN}}, 1000)
		if exited > 0 || err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return fmt.Errorf("the gateway was told to stop, and has not exited after %v; check its disk, or end it with `kill -9 %d`", stopTimeout, pid)
}

func refusedStop(cause error) error {
	return fmt.Errorf("cannot signal the gateway (%w), as when it has a user or a container of its own; stop it as it was started, such as with `sudo systemctl stop gw`", cause)
}
