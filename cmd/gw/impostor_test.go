package main

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
)

func TestAnotherUserInTheGatewaysPlace(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can be several users")
	}
	needFile(t, "/usr/bin/setpriv")
	if err := exec.Command("unshare", "--mount", "--pid", "--fork", "--mount-proc", "true").Run(); err != nil {
		t.Skipf("namespaces are forbidden here: %v", err)
	}
	script := exec.Command("bash", "testdata/impostor.sh", binary)
	script.Env = []string{"PATH=/run/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	script.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Setsid: true}
	if output, err := script.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
