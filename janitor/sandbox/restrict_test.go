package sandbox

import (
	"errors"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"gw/janitor/nstest"
)

// The guard for kernels without Landlock scopes, which gw run uses only on those.
func TestFilterGuardsTheProcessGroupOnRequest(t *testing.T) {
	if !nstest.Isolate(t) {
		return
	}
	for guard, want := range map[bool]error{true: unix.EPERM, false: nil} {
		done := make(chan struct{})
		go func() {
			defer close(done)
			runtime.LockOSThread()
			if err := errors.Join(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), filter(guard)); err != nil {
				t.Error(err)
			}
			if err := unix.Kill(0, 0); !errors.Is(err, want) {
				t.Errorf("guard %v: signalling the group: %v", guard, err)
			}
			if err := unix.Kill(os.Getpid(), 0); err != nil {
				t.Errorf("guard %v: signalling a process: %v", guard, err)
			}
			// Without the filter, a bad descriptor is EBADF. The kernel ignores a request's upper half.
			for _, request := range []uint64{unix.TIOCSTI, unix.TIOCLINUX, 1<<32 | unix.TIOCSTI} {
				if err := unix.IoctlSetInt(-1, uint(request), 0); !errors.Is(err, unix.EPERM) {
					t.Errorf("ioctl %#x: %v", request, err)
				}
			}
			// Without the filter, these arguments are EFAULT or EINVAL.
			for _, call := range []uintptr{unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_KEYCTL} {
				if _, _, errno := unix.Syscall(call, 0, 0, 0); errno != unix.ENOSYS {
					t.Errorf("call %d on keyrings: %v", call, errno)
				}
			}
			if err := unix.IoctlSetInt(-1, unix.TCGETS, 0); !errors.Is(err, unix.EBADF) {
				t.Errorf("a harmless ioctl: %v", err)
			}
		}()
		<-done
	}
}
