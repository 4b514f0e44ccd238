package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gw/gateway/home"
	"gw/gateway/internal/wire"
)

// backlogWait is how long a dial goes on trying while the listener's queue is full.
const backlogWait = 5 * time.Second

// ErrWrongOwner means that another user than the gateway's listens on the socket. Nothing was sent.
var ErrWrongOwner = errors.New("the socket is not the gateway's")

// DialUnix connects to one of a gateway's sockets, even one whose path is too long for an address.
// The error is ErrWrongOwner if another user has taken the gateway's place.
func DialUnix(ctx context.Context, path string) (net.Conn, error) {
	address := path
	if len(path) > wire.MaxSocketPath {
		fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, &os.PathError{Op: "open", Path: path, Err: err}
		}
		defer unix.Close(fd)
		address = fmt.Sprintf("/proc/self/fd/%d", fd)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
	for start := time.Now(); errors.Is(err, syscall.EAGAIN) && time.Since(start) < backlogWait; {
		time.Sleep(time.Millisecond)
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
	}
	if err != nil {
		return nil, err
	}
	if err := checkOwner(conn, path); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// Listener asks the kernel which process listens behind a connection from DialUnix. The PID is 0 for a process
// that cannot be seen from this PID namespace.
func Listener(conn net.Conn) (process *unix.Ucred, err error) {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := raw.Control(func(fd uintptr) { process, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return process, errors.Join(controlErr, err)
}

// checkOwner accepts this user and root anywhere. Any other listener must be the gateway's user if the path is
// one that anybody could have made. Elsewhere, whoever owns the folders above has chosen who may listen.
func checkOwner(conn net.Conn, path string) error {
	listener, err := Listener(conn)
	if err != nil {
		return err
	}
	if listener.Uid == 0 || int(listener.Uid) == os.Geteuid() {
		return nil
	}
	owner, known := gatewayUser(path)
	if !known || listener.Uid == owner || !inSharedFolder(path) {
		return nil
	}
	return fmt.Errorf("%w: user %d listens on %s, where the gateway is user %d, so nothing was sent; see `gw status` as the gateway's user",
		ErrWrongOwner, listener.Uid, path, owner)
}

// gatewayUser is the user who should listen on a path, as this user namespace numbers it.
func gatewayUser(path string) (uid uint32, known bool) {
	folder := filepath.Dir(path)
	if uid, named := home.DefaultSocketDirOwner(folder); named {
		return inThisNamespace(uid)
	}
	if uid, err := strconv.ParseUint(os.Getenv("GW_SOCKET_UID"), 10, 32); err == nil && folder == filepath.Dir(os.Getenv("GW_SOCKET")) {
		return inThisNamespace(uint32(uid))
	}
	// A gateway whose admin socket is elsewhere links to it from its home.
	var link unix.Stat_t
	if path == home.Dir(folder).AdminSocket() && unix.Lstat(path, &link) == nil && link.Mode&unix.S_IFMT == unix.S_IFLNK {
		return link.Uid, true
	}
	return 0, false
}

// inThisNamespace translates a uid of the parent user namespace. All users without a mapping look like
// nobody, so one of them cannot be told from another.
func inThisNamespace(outer uint32) (uid uint32, mapped bool) {
	uidMap, _ := os.ReadFile("/proc/self/uid_map")
	for line := range strings.Lines(string(uidMap)) {
		var inside, outside, count uint32
		if _, err := fmt.Sscan(line, &inside, &outside, &count); err == nil && outer >= outside && outer-outside < count {
			return inside + (outer - outside), true
		}
	}
	return 0, false
}

// inSharedFolder reports whether the path, or where it leads, is below a folder that every user can write to.
func inSharedFolder(path string) bool {
	path, _ = filepath.Abs(path)
	target, _ := filepath.EvalSymlinks(path)
	for _, below := range []string{path, target} {
		for folder := filepath.Dir(below); folder != below; below, folder = folder, filepath.Dir(folder) {
			if info, err := os.Stat(folder); err != nil || info.Mode().Perm()&0o002 != 0 {
				return true
			}
		}
	}
	return false
}
