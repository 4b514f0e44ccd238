package mark

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"gw/janitor/nstest"
)

// As a peer, the test binary marks itself once for each x, connects, and waits for its stdin to end.
func init() {
	if os.Args[0] != "peer" {
		return
	}
	for range os.Args[2] {
		if Set() != nil {
			os.Exit(1)
		}
	}
	conn, err := net.Dial("unix", os.Args[1])
	fmt.Println(err)
	_, _ = os.Stdin.Read(make([]byte, 1))
	conn.Close()
	os.Exit(0)
}

func connectPeer(t *testing.T, marks string) (*net.UnixConn, *exec.Cmd) {
	t.Helper()
	t.Chdir(t.TempDir())
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: "s"})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	peer := &exec.Cmd{Path: "/proc/self/exe", Args: []string{"peer", "s", marks}}
	stdin, _ := peer.StdinPipe()
	stdout, _ := peer.StdoutPipe()
	if err := peer.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { stdin.Close(); _ = peer.Wait() })
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "<nil>\n" {
		t.Fatalf("the peer did not connect: %q", line)
	}
	conn, err := listener.AcceptUnix()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn, peer
}

func TestConfinedIsRelativeToTheAsker(t *testing.T) {
	if !nstest.Isolate(t) {
		return
	}
	for _, asker := range []string{"outside", "inside a run"} {
		for marks, want := range map[string]bool{"": false, "x": true, "xxx": true} {
			conn, _ := connectPeer(t, marks)
			if got, err := Confined(conn); got != want || err != nil {
				t.Errorf("asked from %s about a peer %d runs further in: %v, %v", asker, len(marks), got, err)
			}
		}
		if err := Set(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAReusedPIDDoesNotVouchForAPeer(t *testing.T) {
	if !nstest.Isolate(t) {
		return
	}
	conn, peer := connectPeer(t, "x")
	file, _ := conn.File()
	defer file.Close()
	if _, err := unix.GetsockoptInt(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERPIDFD); err != nil {
		t.Skip("this kernel has no SO_PEERPIDFD")
	}
	_ = peer.Process.Kill()
	_ = peer.Wait()
	for pid := 0; pid != peer.Process.Pid; {
		nstest.NextPID(t, peer.Process.Pid)
		unmarked := exec.CommandContext(t.Context(), "sleep", "60")
		if err := unmarked.Start(); err != nil {
			t.Fatal(err)
		}
		if pid = unmarked.Process.Pid; pid > peer.Process.Pid && unix.Kill(peer.Process.Pid, 0) == nil {
			break // One of this test's threads took the PID, and is as unmarked.
		}
	}
	if confined, err := Confined(conn); !confined && err == nil {
		t.Error("the peer passed as unconfined")
	}
}
