package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// KeeperAttr returns the namespaces and capabilities for the process that will call New. That process
// is PID 1 of the sandbox.
func KeeperAttr() (*syscall.SysProcAttr, error) {
	attr, err := userNamespace()
	if err != nil {
		return nil, err
	}
	attr.Cloneflags |= unix.CLONE_NEWPID
	// An overlay works with the rights of whoever mounted it, and its own work folder has mode 0.
	attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_DAC_OVERRIDE, unix.CAP_DAC_READ_SEARCH, unix.CAP_FOWNER}
	return attr, nil
}

// userNamespace describes a new user namespace in which every ID keeps its number. Root maps all
// the IDs that it has, so that it keeps its access to other users' files; others may map only their own.
func userNamespace() (*syscall.SysProcAttr, error) {
	attr := &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
	}
	if os.Geteuid() != 0 {
		return attr, nil
	}
	uids, uidErr := os.ReadFile("/proc/self/uid_map")
	gids, gidErr := os.ReadFile("/proc/self/gid_map")
	setgroups, err := os.ReadFile("/proc/self/setgroups")
	if err := errors.Join(uidErr, gidErr, err); err != nil {
		return nil, Forbidden(err)
	}
	attr.UidMappings, attr.GidMappings = sameIDs(string(uids)), sameIDs(string(gids))
	attr.GidMappingsEnableSetgroups = strings.HasPrefix(string(setgroups), "allow")
	return attr, nil
}

func sameIDs(table string) (ranges []syscall.SysProcIDMap) {
	for line := range strings.Lines(table) {
		var first, outside, size int
		if _, err := fmt.Sscan(line, &first, &outside, &size); err == nil {
			ranges = append(ranges, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
		}
	}
	return ranges
}

// Forbidden explains a failure to make a namespace, and gives the fix.
func Forbidden(cause error) error {
	return fmt.Errorf("cannot seal the command, because this system forbids the namespaces for it (%w).\n"+
		"On Ubuntu, give gw an AppArmor profile with `userns,`; elsewhere raise the sysctl user.max_user_namespaces;\n"+
		"in a container, allow user namespaces (docs/run.md has the steps). Or pass --no-confine, which leaves\n"+
		"your files, credentials and network within the command's reach", cause)
}
