package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"golang.org/x/sys/unix"

	"gw/gateway/client"
)

// Stop sends TERM to the daemon that listens on an admin socket, and returns once it has exited.
func Stop(ctx context.Context, socket string) error {
	pid, err := listener(ctx, socket)
	if err != nil {
		return err
	}
	daemon, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return refusedStop(err)
	}
	defer unix.Close(daemon)
	// If that PID still listens, the descriptor is of the daemon and not of a process that took its number.
	if again, err := listener(ctx, socket); err != nil || again != pid {
		return cmp.Or(err, errors.New("the gateway has just been restarted; repeat this to stop the new one"))
	}
	if err := unix.PidfdSendSignal(daemon, unix.SIGTERM, nil, 0); err != nil {
		return refusedStop(err)
	}
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(daemon), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func refusedStop(cause error) error {
	return fmt.Errorf("cannot signal the gateway (%w), as when it has a user or a container of its own; stop it as it was started, such as with `sudo systemctl stop gw`", cause)
}

// listener asks the kernel, since the PID that a daemon in a container reports is another process's here. It is 0
// for a process that cannot be seen from here.
func listener(ctx context.Context, socket string) (int, error) {
	conn, err := client.DialUnix(ctx, socket)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	file, err := conn.(*net.UnixConn).File()
	if err != nil {
		return 0, err
	}
	defer file.Close()
	peer, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(peer.Pid), nil
}
