package network

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"gw/janitor/handover"
)

// loopbackIndex is the same in every network namespace.
const loopbackIndex = 1

// routeToLoopback brings loopback up in this thread's namespace, and makes every address lead to it. Where
// IPv6 is switched off, the run goes without it.
func routeToLoopback() (ipv6 bool, err error) {
	kernel, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return false, err
	}
	defer kernel.Close()
	if err := change(kernel, unix.RTM_NEWLINK, unix.IfInfomsg{Index: loopbackIndex, Flags: unix.IFF_UP, Change: unix.IFF_UP}); err != nil {
		return false, err
	}
	if err := routeFamily(kernel, unix.AF_INET, handover.Own4); err != nil {
		return false, err
	}
	return routeFamily(kernel, unix.AF_INET6, handover.Own6) == nil, nil
}

// routeFamily is `ip address add OWN dev lo` and `ip route add local default dev lo src OWN table main`.
func routeFamily(kernel *netlink.Conn, family uint8, own netip.Addr) error {
	address := unix.IfAddrmsg{Family: family, Prefixlen: uint8(own.BitLen()), Flags: unix.IFA_F_NODAD, Index: loopbackIndex}
	if err := change(kernel, unix.RTM_NEWADDR, address, netlink.Attribute{Type: unix.IFA_LOCAL, Data: own.AsSlice()}); err != nil {
		return err
	}
	route := unix.RtMsg{Family: family, Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_BOOT, Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL}
	return change(kernel, unix.RTM_NEWROUTE, route,
		netlink.Attribute{Type: unix.RTA_OIF, Data: binary.NativeEndian.AppendUint32(nil, loopbackIndex)},
		netlink.Attribute{Type: unix.RTA_PREFSRC, Data: own.AsSlice()})
}

func change[Header unix.IfInfomsg | unix.IfAddrmsg | unix.RtMsg](kernel *netlink.Conn, kind netlink.HeaderType, header Header, attributes ...netlink.Attribute) error {
	head, headErr := binary.Append(nil, binary.NativeEndian, header)
	tail, tailErr := netlink.MarshalAttributes(attributes)
	if err := errors.Join(headErr, tailErr); err != nil {
		return err
	}
	_, err := kernel.Execute(netlink.Message{
		Header: netlink.Header{Type: kind, Flags: netlink.Request | netlink.Acknowledge | netlink.Create}, Data: append(head, tail...),
	})
	return err
}
