package network

import (
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// conventions gives the numbers of socket(2) and of socketcall(2), where there is one, on each architecture.
// All are little-endian.
var conventions = []struct{ arch, socket, socketcall uint32 }{
	{unix.AUDIT_ARCH_X86_64, 41, 0},
	{unix.AUDIT_ARCH_I386, 359, 102},
	{unix.AUDIT_ARCH_AARCH64, 198, 0},
	{unix.AUDIT_ARCH_ARM, 281, 0},
	{unix.AUDIT_ARCH_RISCV64, 198, 0},
	{unix.AUDIT_ARCH_PPC64LE, 326, 102},
}

// restrictSockets leaves this thread, and what it starts, only the kinds of socket that a network namespace
// confines. AF_VSOCK, for one, reaches a virtual machine's host from any namespace.
func restrictSockets() error {
	const (
		// x32 marks a system call of amd64's third calling convention.
		x32 = 0x40000000
		// socketcallSocket is socketcall's first argument for socket(2). The rest are out of a filter's sight.
		socketcallSocket = 1
	)
	// Offsets in struct seccomp_data.
	var (
		call   = bpf.LoadAbsolute{Off: 0, Size: 4}
		arch   = bpf.LoadAbsolute{Off: 4, Size: 4}
		first  = bpf.LoadAbsolute{Off: 16, Size: 4}
		third  = bpf.LoadAbsolute{Off: 32, Size: 4}
		allow  = bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
		refuse = func(errno unix.Errno) bpf.Instruction {
			return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}
		}
	)
	// when compares the value that was loaded last. Its instructions must end in a return.
	when := func(value uint32, then ...bpf.Instruction) []bpf.Instruction {
		return append([]bpf.Instruction{bpf.JumpIf{Val: value, SkipFalse: uint8(len(then))}}, then...)
	}
	do := func(instructions ...bpf.Instruction) []bpf.Instruction { return instructions }

	// An SCTP connection would wait for a long time before it failed.
	socket := slices.Concat(do(third), when(unix.IPPROTO_SCTP, refuse(unix.EPROTONOSUPPORT)), do(first))
	for _, family := range []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK, unix.AF_PACKET, unix.AF_ALG} {
		socket = append(socket, when(family, allow)...)
	}
	socket = append(socket, refuse(unix.EAFNOSUPPORT))

	program := do(arch)
	for _, c := range conventions {
		// io_uring makes sockets without a system call. Programs that use it do without where it is missing.
		rules := slices.Concat(do(call, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: ^uint32(x32)}),
			when(unix.SYS_IO_URING_SETUP, refuse(unix.ENOSYS)), when(c.socket, socket...))
		if c.socketcall != 0 {
			rules = append(rules, when(c.socketcall, slices.Concat(do(first), when(socketcallSocket, refuse(unix.ENOSYS)), do(allow))...)...)
		}
		program = append(program, when(c.arch, append(rules, allow)...)...)
	}
	filter, err := assemble(append(program, refuse(unix.EPERM)))
	if err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(filter))); errno != 0 {
		return errno
	}
	return nil
}
