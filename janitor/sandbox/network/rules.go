package network

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"gw/janitor/handover"
)

// rules are the namespace's nftables. In nft's language, with IPv6 alike:
//
//	chain output {      # Dropping a packet here makes its sendto fail at once.
//		meta l4proto tcp accept
//		ip daddr { 127.0.0.0/8, OWN } accept
//		udp dport 53 accept
//		drop
//	}
//	chain prerouting {  # Only a connection's first packet needs steering.
//		meta l4proto != tcp accept
//		tcp flags & (syn | ack) != syn accept
//		ip daddr 127.0.0.0/8 goto loopback
//		ip daddr OWN accept
//		goto catch
//	}
//	chain loopback {    # A listener of the run's own comes first.
//		socket transparent 0 accept
//		tcp dport HOSTPORT goto catch
//	}
//	chain catch { tproxy ip to GATEWAY:1 }
//
// Unlike a redirect, tproxy rewrites nothing, so it needs no connection tracking, whose table all runs would share.
type rules struct {
	kernel          *nftables.Conn
	loopback, catch *nftables.Chain
	hostPorts       []uint16
}

// step is a part of a rule.
type step = []expr.Any

const (
	synFlag = 0x02
	ackFlag = 0x10
)

func newRules(ipv6 bool) (*rules, error) {
	// The connection stays in the namespace in which it is made.
	kernel, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, err
	}
	table := kernel.AddTable(&nftables.Table{Name: "gw", Family: nftables.TableFamilyINet})
	hooked := func(name string, hook *nftables.ChainHook) *nftables.Chain {
		return kernel.AddChain(&nftables.Chain{Table: table, Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityMangle})
	}
	output, prerouting := hooked("output", nftables.ChainHookOutput), hooked("prerouting", nftables.ChainHookPrerouting)
	r := &rules{
		kernel:   kernel,
		loopback: kernel.AddChain(&nftables.Chain{Table: table, Name: "loopback"}),
		catch:    kernel.AddChain(&nftables.Chain{Table: table, Name: "catch"}),
	}
	type family struct {
		loopback     []byte
		own, gateway netip.Addr
	}
	families := []family{{[]byte{127}, handover.Own4, handover.Gateway4}}
	if ipv6 {
		families = append(families, family{netip.IPv6Loopback().AsSlice(), handover.Own6, handover.Gateway6})
	}

	r.add(output, protocol(expr.CmpOpEq, unix.IPPROTO_TCP), accept())
	r.add(prerouting, protocol(expr.CmpOpNeq, unix.IPPROTO_TCP), accept())
	r.add(prerouting, notOpening(), accept())
	for _, f := range families {
		r.add(output, destination(f.own, f.loopback), accept())
		r.add(output, destination(f.own, f.own.AsSlice()), accept())
		r.add(prerouting, destination(f.own, f.loopback), goTo(r.loopback))
		r.add(prerouting, destination(f.own, f.own.AsSlice()), accept())
		r.add(r.catch, steerTo(f.gateway))
	}
	r.add(output, protocol(expr.CmpOpEq, unix.IPPROTO_UDP), port(53), accept())
	r.add(output, step{&expr.Verdict{Kind: expr.VerdictDrop}})
	r.add(prerouting, goTo(r.catch))
	r.add(r.loopback, ownListener(), accept())
	return r, kernel.Flush()
}

// catchOnLoopback replaces the ports of loopback that lead to the gateway.
func (r *rules) catchOnLoopback(ports []uint16) error {
	if slices.Equal(ports, r.hostPorts) {
		return nil
	}
	// After a deletion the keeper's exit would wait for the kernel to free the rules.
	if len(r.hostPorts) > 0 {
		r.kernel.FlushChain(r.loopback)
		r.add(r.loopback, ownListener(), accept())
	}
	r.hostPorts = ports
	// The kernel acknowledges each rule, and a socket has room for only so many answers.
	for batch := range slices.Chunk(ports, 32) {
		for _, number := range batch {
			if number == handover.AnyPort {
				r.add(r.loopback, goTo(r.catch))
			} else {
				r.add(r.loopback, port(number), goTo(r.catch))
			}
		}
		if err := r.kernel.Flush(); err != nil {
			return err
		}
	}
	return r.kernel.Flush()
}

func (r *rules) add(chain *nftables.Chain, steps ...step) {
	r.kernel.AddRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: slices.Concat(steps...)})
}

func accept() step { return step{&expr.Verdict{Kind: expr.VerdictAccept}} }

func goTo(chain *nftables.Chain) step {
	return step{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain.Name}}
}

func equals(value ...byte) expr.Any { return &expr.Cmp{Register: 1, Op: expr.CmpOpEq, Data: value} }

func protocol(op expr.CmpOp, number byte) step {
	return step{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, &expr.Cmp{Register: 1, Op: op, Data: []byte{number}}}
}

func port(number uint16) step {
	return step{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		equals(binary.BigEndian.AppendUint16(nil, number)...),
	}
}

func notOpening() step {
	return step{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 13, Len: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{synFlag | ackFlag}, Xor: []byte{0}},
		&expr.Cmp{Register: 1, Op: expr.CmpOpNeq, Data: []byte{synFlag}},
	}
}

func familyOf(address netip.Addr) byte {
	if address.Is4() {
		return unix.NFPROTO_IPV4
	}
	return unix.NFPROTO_IPV6
}

// destination matches the addresses of like's family that begin with prefix.
func destination(like netip.Addr, prefix []byte) step {
	offset := uint32(24)
	if like.Is4() {
		offset = 16
	}
	return step{
		&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, equals(familyOf(like)),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: uint32(len(prefix))}, equals(prefix...),
	}
}

func ownListener() step {
	return step{&expr.Socket{Key: expr.SocketKeyTransparent, Register: 1}, equals(0)}
}

func steerTo(gateway netip.Addr) step {
	return step{
		&expr.Immediate{Register: 1, Data: gateway.AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, catchPort)},
		&expr.TProxy{Family: familyOf(gateway), RegAddr: 1, RegPort: 2},
	}
}
