package gateway

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"gw/gateway/home"
	"gw/gateway/internal/wire"
)

// listen takes over a socket's path. The home's lock is held, so a socket there that nobody answers is stale.
func listen(path string, mode os.FileMode) (net.Listener, error) {
	address := path
	if len(path) > wire.MaxSocketPath {
		folder, err := os.Open(filepath.Dir(path))
		if err != nil {
			return nil, err
		}
		defer folder.Close()
		address = fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), filepath.Base(path))
	}
	if info, err := os.Lstat(path); err == nil {
		if info.Mode()&(os.ModeSocket|os.ModeSymlink) == 0 {
			return nil, fmt.Errorf("%s is in the way of a socket; move it", path)
		}
		if conn, err := net.Dial("unix", address); err == nil {
			conn.Close()
			return nil, fmt.Errorf("another program listens on %s; give each home its own socket_dir and admin_socket", path)
		}
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: address})
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", path, err)
	}
	listener.SetUnlinkOnClose(false)
	socket := unlinking{listener, path}
	if err := os.Chmod(path, mode); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

type unlinking struct {
	net.Listener
	path string
}

func (u unlinking) Close() error { return errors.Join(os.Remove(u.path), u.Listener.Close()) }

// claimSocketDir makes the folder that runs see. Whoever can write to it could stand in for the gateway.
func claimSocketDir(path string) (*os.File, error) {
	if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
		// Whatever the umask, runs under other users must be able to enter.
		if err := errors.Join(os.MkdirAll(path, 0o755), os.Chmod(path, 0o755)); err != nil {
			return nil, fmt.Errorf("cannot create the folder for the action socket: %w; set socket_dir in gw.toml", err)
		}
	}
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() || !home.Owned(info) || info.Mode().Perm()&0o022 != 0 {
		return nil, fmt.Errorf("socket_dir %s must be a folder that only the gateway's user owns and can write to; fix it, or set another in gw.toml", path)
	}
	folder, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	// systemd-tmpfiles leaves a locked folder alone. Serving does not depend on the lock.
	_ = unix.Flock(int(folder.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	return folder, nil
}
