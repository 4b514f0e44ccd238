// Package network gives a sealed run a network whose only way out is the gateway.
//
// The run's network namespace has no device but loopback, so nothing can leave it whatever the run does.
// Everything else here is about what should work: all addresses are routed to loopback, where nftables steers
// each TCP connection to a listener that the gateway serves from outside.
//
// The keeper itself stays in the host's network. It opens the run's sockets, hands them to the gateway (see
// package handover), and joins the host's visitors to the ports that the run listens on.
package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"gw/janitor/handover"
)

// Capabilities are what the keeper needs in its user namespace, besides CAP_SYS_ADMIN.
var Capabilities = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_NET_BIND_SERVICE}

// Plan describes a run's network.
type Plan struct {
	handover.Layout
	// Publish offers the ports that the run listens on to the gateway.
	Publish bool
}

// catchPort is the port of the listeners that connections are steered to.
const catchPort = 1

// Network is a run's network, as its keeper holds it.
type Network struct {
	// built is closed once the namespace is ready, or buildErr says why it is not.
	built    chan struct{}
	buildErr error

	namespace *os.File
	ipv6      bool
	rules     *rules
	// diagnostics lists the namespace's listeners, and resets shows the connections that it refused.
	diagnostics *netlink.Conn
	resets      []int
	// sockets are for the gateway, and roles says what each is for.
	sockets []syscall.Conn
	roles   []handover.Role
}

// New starts to build a network, which takes about as long as the gateway takes to create the run.
func New() *Network {
	n := &Network{built: make(chan struct{})}
	go func() {
		runtime.LockOSThread() // Never unlocked, so that no other goroutine runs in the namespace.
		n.buildErr = n.build()
		close(n.built)
	}()
	return n
}

func (n *Network) build() (err error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return lacks("a network namespace", err, "raise the sysctl user.max_net_namespaces")
	}
	n.namespace, err = os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	n.ipv6, err = routeToLoopback()
	if err != nil {
		return lacks("routes", err, "allow gw the capability net_admin in its own user namespace, as docs/run.md shows")
	}
	n.rules, err = newRules(n.ipv6)
	if err != nil {
		return lacks("nftables", err, "run `sudo modprobe -a nf_tables nft_tproxy nft_socket`")
	}
	n.diagnostics, err = netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err == nil {
		_, err = listeningSockets(n.diagnostics, unix.AF_INET)
	}
	if err != nil {
		return lacks("socket diagnostics", err, "run `sudo modprobe tcp_diag`")
	}
	// A server may use any port. Where /proc/sys is read-only, those below 1024 stay out of reach.
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	if err := n.openSockets(); err != nil {
		return fmt.Errorf("cannot seal the run's network: %w", err)
	}
	return nil
}

func lacks(what string, cause error, fix string) error {
	// A batch of rules fails once for each rule, and the first is the cause.
	if errno, ok := errors.AsType[syscall.Errno](cause); ok {
		cause = errno
	}
	return fmt.Errorf("cannot seal the run's network, because this system does not give it %s (%w); %s, "+
		`or set network = "host" in the profile, which leaves the run's connections out of the log`, what, cause, fix)
}

func (n *Network) openSockets() error {
	addresses := []netip.Addr{handover.Gateway4}
	if n.ipv6 {
		addresses = append(addresses, handover.Gateway6)
	}
	// A transparent socket takes connections for other addresses than its own, and answers from them.
	transparent := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		control := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) })
		return errors.Join(control, err)
	}}
	transparent.SetMultipathTCP(false)
	for _, address := range addresses {
		listener, err := transparent.Listen(context.Background(), "tcp", netip.AddrPortFrom(address, catchPort).String())
		if err != nil {
			return err
		}
		n.offer(handover.Caught, listener.(*net.TCPListener))
		resets, err := watchResets(address.Is4())
		if err != nil {
			return err
		}
		n.resets = append(n.resets, resets)
	}
	dns, err := listenForDNS(n.ipv6)
	if err != nil {
		return err
	}
	n.offer(handover.DNS, dns)
	names, err := unix.MemfdCreate("gw-names", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	n.offer(handover.Names, os.NewFile(uintptr(names), "names"))
	return nil
}

// listenForDNS takes the questions for any server. Each comes with the address that it was sent to, from
// which it must be answered.
func listenForDNS(ipv6 bool) (*os.File, error) {
	family, level, option := unix.AF_INET, unix.SOL_IP, unix.IP_PKTINFO
	var address unix.Sockaddr = &unix.SockaddrInet4{Port: 53}
	if ipv6 {
		family, level, option, address = unix.AF_INET6, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, &unix.SockaddrInet6{Port: 53}
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "dns"),
		errors.Join(unix.SetsockoptInt(fd, level, option, 1), unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1), unix.Bind(fd, address))
}

func (n *Network) offer(role handover.Role, socket syscall.Conn) {
	n.roles, n.sockets = append(n.roles, role), append(n.sockets, socket)
}

// Enter moves the calling thread, which must be locked, and all that it starts into the network for good.
func (n *Network) Enter(plan *Plan) error {
	<-n.built
	if n.buildErr != nil {
		return n.buildErr
	}
	for fd := range 3 {
		// Such a socket stays in the host's network, and can be connected anew.
		if family, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); err == nil && family != unix.AF_UNIX {
			return fmt.Errorf("descriptor %d is a network socket, which would lead out of the run's network; pass it through a pipe, as with `| cat`", fd)
		}
	}
	if err := n.enter(plan); err != nil {
		return fmt.Errorf("cannot seal the run's network: %w", err)
	}
	return nil
}

func (n *Network) enter(plan *Plan) error {
	if err := n.join(); err != nil {
		return err
	}
	if plan.Proxy.IsValid() {
		var config net.ListenConfig
		config.SetMultipathTCP(false)
		proxy, err := config.Listen(context.Background(), "tcp", plan.Proxy.String())
		if err != nil {
			return err
		}
		n.offer(handover.Proxy, proxy.(*net.TCPListener))
	}
	return errors.Join(n.rules.catchOnLoopback(plan.HostPorts), restrictSockets())
}

func (n *Network) join() error { return unix.Setns(int(n.namespace.Fd()), unix.CLONE_NEWNET) }

// dial connects to an address inside the namespace.
func (n *Network) dial(address netip.AddrPort) (conn *net.TCPConn, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // Never unlocked, as in New.
		err = n.join()
		if err == nil {
			conn, err = net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(address))
		}
	}()
	<-done
	return conn, err
}
