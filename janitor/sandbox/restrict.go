package sandbox

import (
	"fmt"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// restrict closes the ways out that namespaces leave open, for this thread and what it starts.
func restrict(sharesGroup bool) error {
	scoped, err := scope()
	if err != nil {
		return fmt.Errorf("applying Landlock: %w", err)
	}
	// A process group spans PID namespaces, so kill(0) would reach the caller's whole job.
	if err := filter(sharesGroup && !scoped); err != nil {
		return fmt.Errorf("applying seccomp: %w", err)
	}
	return nil
}

// scope keeps signals and abstract sockets within the run, if the kernel can.
func scope() (bool, error) {
	const firstWithScopes = 6
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 || version < firstWithScopes {
		return false, nil
	}
	attr := unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return false, errno
	}
	defer unix.Close(int(ruleset))
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return false, errno
	}
	return true, nil
}

// x32 marks a system call of amd64's third calling convention.
const x32 = 0x40000000

// conventions lists every way to make the filtered calls. All are little-endian. add_key(2), request_key(2) and
// keyctl(2) have consecutive numbers.
var conventions = []struct{ arch, ioctl, kill, addKey uint32 }{
	{unix.AUDIT_ARCH_X86_64, 16, 62, 248},
	{unix.AUDIT_ARCH_X86_64, x32 | 514, x32 | 62, x32 | 248},
	{unix.AUDIT_ARCH_I386, 54, 37, 286},
	{unix.AUDIT_ARCH_AARCH64, 29, 129, 217},
	{unix.AUDIT_ARCH_ARM, 54, 37, 309},
	{unix.AUDIT_ARCH_RISCV64, 29, 129, 217},
	{unix.AUDIT_ARCH_PPC64LE, 54, 37, 269},
}

// filter refuses the two ioctls that type into a terminal, the calls on keyrings, and on request any signal to the
// caller's own process group but the one that Ctrl-Z sends. No namespace keeps a process from its user's keyring,
// which may hold credentials such as Kerberos tickets.
func filter(guardGroup bool) error {
	// Offsets in struct seccomp_data. The kernel reads only the low half of these arguments.
	var (
		call   = bpf.LoadAbsolute{Off: 0, Size: 4}
		arch   = bpf.LoadAbsolute{Off: 4, Size: 4}
		first  = bpf.LoadAbsolute{Off: 16, Size: 4}
		second = bpf.LoadAbsolute{Off: 24, Size: 4}
		allow  = bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
		refuse = bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}
		absent = bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}
	)
	when := func(field bpf.LoadAbsolute, value uint32, then ...bpf.Instruction) []bpf.Instruction {
		return append([]bpf.Instruction{field, bpf.JumpIf{Val: value, SkipFalse: uint8(len(then))}}, then...)
	}
	var program, known []bpf.Instruction
	for _, c := range conventions {
		rules := when(call, c.ioctl, append(when(second, unix.TIOCSTI, refuse), when(second, unix.TIOCLINUX, refuse)...)...)
		for i := range uint32(3) {
			rules = append(rules, when(call, c.addKey+i, absent)...)
		}
		if guardGroup {
			rules = append(rules, when(call, c.kill, when(first, 0, append(when(second, uint32(unix.SIGTSTP), allow), refuse)...)...)...)
		}
		program = append(program, when(arch, c.arch, rules...)...)
		known = append(known, when(arch, c.arch, allow)...)
	}
	raw, err := bpf.Assemble(append(append(program, known...), refuse))
	if err != nil {
		return err
	}
	// The two instruction types have one layout.
	loaded := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&loaded))); errno != 0 {
		return errno
	}
	return nil
}
