package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"gw/gateway/client"
	"gw/gateway/home"
)

const (
	// repairWait covers a daemon that is putting a removed socket back.
	repairWait = 3 * time.Second
	// startWait also covers one that is starting or stopping.
	startWait = 10 * time.Second
)

// ErrNoAnswer means that the home's daemon is running, but cannot be reached on its admin socket.
var ErrNoAnswer = errors.New("the gateway is running but does not answer")

// Connect dials the admin socket of a home's daemon, and waits for one that is running but not yet there.
// The error is client.ErrNotRunning only if there is no daemon, and otherwise may be ErrNoAnswer.
func Connect(ctx context.Context, dir home.Dir) (*client.Client, error) {
	// Secrets are sent there, and only its owner and root can enter a true home.
	if info, err := os.Stat(string(dir)); err == nil && !home.Owned(info) && os.Geteuid() != 0 {
		return nil, fmt.Errorf("the home %s belongs to another user; run gw as its owner, or set GW_ADMIN_SOCKET", dir)
	}
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		gw, err := client.Dial(dir.AdminSocket(), "")
		if !errors.Is(err, client.ErrNotRunning) {
			return gw, err
		}
		if pid, locked := dir.LockedBy(); locked {
			if time.Since(start) > startWait {
				return nil, fmt.Errorf("%w: process %d cannot listen on %s; its log says why, and `gw stop` stops it", ErrNoAnswer, pid, dir.AdminSocket())
			}
			continue
		}
		pid, serving := servingRuns(ctx, dir)
		if !serving {
			return nil, err
		}
		if time.Since(start) > repairWait {
			return nil, fmt.Errorf("%w: the home %s was moved, removed or replaced under process %d, which refuses every action; put it back, or run `gw stop`",
				ErrNoAnswer, dir, pid)
		}
	}
}

// Find names the daemon that was started on a home, without asking it anything. The PID is 0 for one in
// another PID namespace.
func Find(ctx context.Context, dir home.Dir) (pid int, running bool) {
	if pid, locked := dir.LockedBy(); locked {
		return pid, true
	}
	if pid, listening := ListeningOn(ctx, dir.AdminSocket()); listening {
		return pid, true
	}
	return servingRuns(ctx, dir)
}

// servingRuns finds a daemon whose home is gone, by the socket_dir that follows from the home's path.
func servingRuns(ctx context.Context, dir home.Dir) (pid int, running bool) {
	folder := dir.DefaultSocketDir()
	if dir == home.System {
		folder = home.SystemSocketDir
	}
	return ListeningOn(ctx, filepath.Join(folder, home.ActionSocketName))
}

// ListeningOn asks the kernel, since the PID that a daemon in a container reports is another process's here.
func ListeningOn(ctx context.Context, socket string) (pid int, listening bool) {
	conn, err := client.DialUnix(ctx, socket)
	if err != nil {
		return 0, false
	}
	defer conn.Close()
	process, err := client.Listener(conn)
	if err != nil {
		return 0, false
	}
	return int(process.Pid), true
}
