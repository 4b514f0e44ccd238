package peer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Socket is the peer's end of a connection.
type Socket struct {
	UID   uint32
	inode uint32
}

// The messages of sock_diag(7). Ports and addresses are big-endian, and the rest is the machine's.
type (
	socketID struct {
		SourcePort, DestinationPort [2]byte
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      [2]uint32
	}
	request struct {
		Header                        unix.NlMsghdr
		Family, Protocol, Extras, Pad uint8
		States                        uint32
		ID                            socketID
	}
	reply struct {
		Header                                     unix.NlMsghdr
		Family, State, Timer, Retransmits          uint8
		ID                                         socketID
		Expires, ReadQueue, WriteQueue, UID, Inode uint32
	}
)

const any32 = ^uint32(0)

// TCP asks the kernel about the socket at conn's other end.
func TCP(conn *net.TCPConn) (Socket, error) {
	theirs, ours := conn.RemoteAddr().(*net.TCPAddr).AddrPort(), conn.LocalAddr().(*net.TCPAddr).AddrPort()
	ask := request{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: any32, ID: socketID{Cookie: [2]uint32{any32, any32}}}
	ask.Header = unix.NlMsghdr{Len: uint32(binary.Size(ask)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if theirs.Addr().Unmap().Is4() {
		ask.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(ask.ID.SourcePort[:], theirs.Port())
	binary.BigEndian.PutUint16(ask.ID.DestinationPort[:], ours.Port())
	copy(ask.ID.Source[:], theirs.Addr().Unmap().AsSlice())
	copy(ask.ID.Destination[:], ours.Addr().Unmap().AsSlice())

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return Socket{}, err
	}
	kernel := os.NewFile(uintptr(fd), "sock_diag")
	defer kernel.Close()
	if err := binary.Write(kernel, binary.NativeEndian, ask); err != nil {
		return Socket{}, err
	}
	buffer := make([]byte, 1024)
	if _, err := kernel.Read(buffer); err != nil {
		return Socket{}, err
	}
	var answer reply
	if _, err := binary.Decode(buffer, binary.NativeEndian, &answer); err != nil {
		return Socket{}, err
	}
	// A socket that its process has closed has no inode, and shows as root's.
	if answer.Header.Type != unix.SOCK_DIAG_BY_FAMILY || answer.Inode == 0 || answer.ID.DestinationPort != ask.ID.DestinationPort {
		return Socket{}, errors.New("the peer's socket is gone")
	}
	return Socket{UID: answer.UID, inode: answer.Inode}, nil
}

// PID finds a process that holds the socket, or 0. It reads every descriptor that this user may see.
func (s Socket) PID() uint32 {
	if s.inode == 0 {
		return 0
	}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, descriptor := range descriptors {
		if s.isAt(descriptor) {
			pid, _ := strconv.ParseUint(strings.Split(descriptor, "/")[2], 10, 32)
			return uint32(pid)
		}
	}
	return 0
}

// OtherProcess returns the user at conn's other end, if that end is known to belong to a process other than this one.
func OtherProcess(conn *net.TCPConn) (uid uint32, ok bool) {
	socket, err := TCP(conn)
	if err != nil {
		return 0, false
	}
	if socket.UID != uint32(os.Geteuid()) {
		return socket.UID, true
	}
	const ours = "/proc/self/fd/"
	descriptors, err := os.ReadDir(ours)
	if err != nil || slices.ContainsFunc(descriptors, func(descriptor os.DirEntry) bool { return socket.isAt(ours + descriptor.Name()) }) {
		return 0, false
	}
	// If the socket is still open, it was open throughout the search.
	again, err := TCP(conn)
	return socket.UID, err == nil && again == socket
}

func (s Socket) isAt(descriptor string) bool {
	target, _ := os.Readlink(descriptor)
	return target == fmt.Sprintf("socket:[%d]", s.inode)
}
