// Package handover is what a sealed run's keeper and the gateway say to each other about the run's network.
// It has a socket of its own because gRPC cannot carry descriptors.
//
// An admin connects and names a run (Claim), and the gateway answers with the run's Layout. The admin then
// gives the connection to the run's keeper, which sends the Sockets that it has opened inside the run's network
// namespace. The gateway serves them as that run until the connection closes.
package handover

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The addresses of every run's network. The IPv4 ones are from the range that RFC 2544 keeps off the Internet.
var (
	// Own4 and Own6 are the run's addresses besides loopback. Without them getaddrinfo takes the machine to be offline.
	Own4 = netip.AddrFrom4([4]byte{198, 18, 0, 1})
	Own6 = netip.AddrFrom16([16]byte{0xfd, 0x67, 0x77, 15: 1})
	// Gateway4 and Gateway6 are where gw's listeners are bound. Gateway4 is also the run's name server.
	Gateway4 = netip.AddrFrom4([4]byte{198, 18, 0, 2})
	Gateway6 = netip.AddrFrom16([16]byte{0xfd, 0x67, 0x77, 15: 2})
)

// Message holds one of its fields.
type Message struct {
	// Claim is an admin's first and only message: the ID of the run that the connection is for.
	Claim string `json:",omitempty"`
	// Refusal answers a Claim with the reason why it is refused.
	Refusal string `json:",omitempty"`
	// Layout answers a Claim, and is sent again after each reload.
	Layout *Layout `json:",omitempty"`

	// Sockets is the keeper's first message. It has a role for each file that comes with it.
	Sockets []Role `json:",omitempty"`
	// Listening lists the ports that the run listens on, whenever they change.
	Listening *[]Port `json:",omitempty"`
	// Missed is a port of the run's loopback that refused a connection, while the host listens on that port.
	Missed uint16 `json:",omitempty"`
	// Settle says that the command has exited. The gateway withdraws the run's ports, waits until the
	// connections made so far are in the log, and sends the same message back.
	Settle bool `json:",omitempty"`

	// Published tells the keeper where a port is on the host.
	Published *Port `json:",omitempty"`
	// Visitor is the port that the connection sent with it is for.
	Visitor uint16 `json:",omitempty"`
}

// Layout is what the configuration decides about a run's network.
type Layout struct {
	// Proxy is the address in the run's proxy variables. It is the zero value if there are none.
	Proxy netip.AddrPort
	// HostPorts are the ports of the run's loopback that lead to gw while the run does not listen on them.
	// AnyPort stands for all.
	HostPorts []uint16
	// Hosts are the names of the services and of the profile's tunnels.
	Hosts []string
}

// AnyPort is the port of a rule such as "localhost:*".
const AnyPort = 0

// Role says what one of the keeper's files is for.
type Role string

const (
	// Caught is a TCP listener. The local address of each connection is the one that the client dialled.
	Caught Role = "caught"
	// Proxy is a TCP listener for clients that obey the proxy variables.
	Proxy Role = "proxy"
	// DNS is a UDP socket.
	DNS Role = "dns"
	// Names is an empty file, in which the gateway keeps the addresses that it makes up. It outlasts a restart.
	Names Role = "names"
)

// Port is a port that a run listens on.
type Port struct {
	Inside uint16
	// Host is its port on the host's loopback: in Listening the one that it had before, if any, and in
	// Published the one that it has now, or 0.
	Host uint16 `json:",omitempty"`
	// Why says in Published why Host is not Inside.
	Why string `json:",omitempty"`
}

const (
	maxMessage = 128 << 10
	maxFiles   = 8
	// sendTimeout keeps a peer that has stopped reading from holding up the other.
	sendTimeout = 5 * time.Second
)

// Conn carries messages with files. Send may be called from any goroutine, and Receive from one at a time.
type Conn struct {
	*net.UnixConn
}

// SocketBeside names the socket for handovers. It lies beside the admin socket, out of every run's sight.
func SocketBeside(adminSocket string) string {
	if target, err := filepath.EvalSymlinks(adminSocket); err == nil {
		adminSocket = target
	}
	return strings.TrimSuffix(adminSocket, ".sock") + "-network.sock"
}

// Claim tells the gateway that a new connection to its handover socket is for a run. The connection then
// belongs with that run's keeper.
func Claim(ctx context.Context, socket, runID string) (Conn, *Layout, error) {
	// By way of a descriptor, since the path may be too long for a socket's address.
	path, err := os.OpenFile(socket, unix.O_PATH, 0)
	if err != nil {
		return Conn{}, nil, err
	}
	defer path.Close()
	dialled, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d", path.Fd())})
	if err != nil {
		return Conn{}, nil, err
	}
	conn := Conn{dialled}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.Send(Message{Claim: runID}) // A refusal may have closed the connection, and is still to be read.
	answer, _, err := conn.Receive()
	if err == nil && answer.Layout == nil {
		err = errors.New(answer.Refusal)
	}
	if err != nil {
		conn.Close()
		return Conn{}, nil, err
	}
	return conn, answer.Layout, nil
}

// FileConn makes a Conn of a copy of the file.
func FileConn(file *os.File) (Conn, error) {
	conn, err := net.FileConn(file)
	if err != nil {
		return Conn{}, err
	}
	return Conn{conn.(*net.UnixConn)}, nil
}

// Send sends a message with copies of the files, which must stay open until it returns.
func (c Conn) Send(message Message, files ...syscall.Conn) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var fds []int
	for _, file := range files {
		raw, err := file.SyscallConn()
		if err != nil {
			return err
		}
		if err := raw.Control(func(fd uintptr) { fds = append(fds, int(fd)) }); err != nil {
			return err
		}
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	_ = c.SetWriteDeadline(time.Now().Add(sendTimeout))
	_, _, err = c.WriteMsgUnix(data, rights, nil)
	return err
}

// Receive returns the next message and its files, which the caller must close. It returns io.EOF once the
// peer has closed the connection.
func (c Conn) Receive() (message Message, files []*os.File, err error) {
	size, err := c.nextSize()
	if err != nil {
		return message, nil, err
	}
	data, control := make([]byte, min(size, maxMessage)), make([]byte, unix.CmsgSpace(4*maxFiles))
	_, controlSize, flags, _, err := c.ReadMsgUnix(data, control)
	if err != nil {
		return message, nil, err
	}
	controls, _ := unix.ParseSocketControlMessage(control[:controlSize])
	for _, control := range controls {
		fds, _ := unix.ParseUnixRights(&control)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "handover"))
		}
	}
	if err = json.Unmarshal(data, &message); flags&unix.MSG_CTRUNC != 0 {
		err = errors.New("too many files are open")
	}
	if err != nil {
		Close(files)
		return Message{}, nil, err
	}
	return message, files, nil
}

// nextSize waits for a message, so that an idle connection holds no buffer.
func (c Conn) nextSize() (size int, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peekErr error
	err = raw.Read(func(fd uintptr) bool {
		size, _, peekErr = unix.Recvfrom(int(fd), nil, unix.MSG_PEEK|unix.MSG_TRUNC)
		// A peer that closes with messages unread causes one ECONNRESET, ahead of what it had sent.
		if errors.Is(peekErr, unix.ECONNRESET) {
			size, _, peekErr = unix.Recvfrom(int(fd), nil, unix.MSG_PEEK|unix.MSG_TRUNC)
		}
		return !errors.Is(peekErr, unix.EAGAIN)
	})
	if err == nil && peekErr == nil && size == 0 {
		return 0, io.EOF
	}
	return size, errors.Join(err, peekErr)
}

// Close closes the files of a message.
func Close(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}
