package main

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gw/gateway"
	"gw/gateway/client"
	"gw/gateway/home"
)

func TestFullPipesHoldNothingUp(t *testing.T) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dir := home.Dir(t.TempDir())
	defer os.RemoveAll(dir.DefaultSocketDir())
	command := func(args ...string) *exec.Cmd {
		return exec.CommandContext(ctx, binary, append(args, "--home", string(dir))...)
	}
	gw := func(args ...string) string {
		t.Helper()
		output, err := command(args...).CombinedOutput()
		if err != nil {
			t.Fatalf("gw %q: %v\n%s", args, err, output)
		}
		return string(output)
	}
	start := func(daemon *exec.Cmd) {
		t.Helper()
		must(daemon.Start())
		admin, err := client.Await(ctx, dir.AdminSocket())
		must(err)
		must(admin.Close())
	}
	unread, full, err := os.Pipe()
	must(err)
	defer unread.Close()
	defer full.Close()
	size, err := unix.FcntlInt(full.Fd(), unix.F_GETPIPE_SZ, 0)
	must(err)
	_, err = full.Write(make([]byte, size))
	must(err)

	daemon := command("serve")
	daemon.Stdout, daemon.Stderr = full, full
	start(daemon)
	gw("runs", "create")
	gw("reload")
	gw("lockdown")
	for !strings.Contains(gw("status"), "cannot write its messages to stderr") {
		time.Sleep(100 * time.Millisecond)
	}
	second := command("serve")
	second.Stderr = full
	_ = second.Run()
	if second.ProcessState.ExitCode() != exitFailed {
		t.Errorf("a daemon that cannot start, or say why: %v", second.ProcessState)
	}
	if said := gw("stop"); !strings.Contains(said, gateway.UnprintedCheckpointFile) {
		t.Errorf("the checkpoint is not mentioned: %s", said)
	}
	must(daemon.Wait())

	last := gw("audit", "checkpoint")
	var printed strings.Builder
	daemon = command("serve")
	daemon.Stdout = &printed
	start(daemon)
	said := gw("stop")
	must(daemon.Wait())
	if !strings.HasPrefix(printed.String(), last) || strings.Contains(said, "checkpoint") {
		t.Errorf("the next daemon printed\n%s\nand not\n%s\nstop said: %s", &printed, last, said)
	}
}
