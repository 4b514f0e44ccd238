// Package peer asks the kernel who is at the other end of a local connection.
package peer

import (
	"errors"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	gwv1 "gw/proto/gw/v1"
)

// Unix is the process that opened a connection to a Unix socket.
func Unix(conn net.Conn, door gwv1.Door) (*gwv1.Caller, error) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	var process *unix.Ucred
	var asked error
	err = raw.Control(func(fd uintptr) { process, asked = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err != nil || asked != nil {
		return nil, errors.Join(err, asked)
	}
	return &gwv1.Caller{Door: door, Uid: &process.Uid, Pid: uint32(process.Pid)}, nil
}
