package main

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"gw/gateway/client"
	"gw/gateway/home"
)

func needFile(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Stat(path); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
}

func TestSystemdAcceptsThePackagedUnits(t *testing.T) {
	needFile(t, "/usr/bin/systemd-analyze")
	for scope, pattern := range map[string]string{
		"--system": "../../.packaging/system/*", "--user": "../../.packaging/user/* ../../cmd/gw/internal/launch/gw.service",
	} {
		// The copies name a binary that exists.
		verify := exec.Command("sh", "-ec", `for unit in `+pattern+`; do sed "s,=gw ,=$1 ," $unit >"$HOME/${unit##*/}"; done
			systemd-analyze `+scope+` --man=no verify "$HOME"/gw*`, "sh", binary)
		dir := t.TempDir()
		verify.Env = []string{"HOME=" + dir, "XDG_RUNTIME_DIR=" + dir, "PATH=/usr/bin:/bin"}
		// It only warns of an unknown key, and names the unit when it does.
		if output, err := verify.CombinedOutput(); err != nil || strings.Contains(string(output), "gw") {
			t.Errorf("%s: %v: %s", scope, err, output)
		}
	}
}

func TestReadinessComesOnceTheSocketsAnswer(t *testing.T) {
	dir := home.Dir(filepath.Join(t.TempDir(), "home"))
	t.Cleanup(func() { os.RemoveAll(dir.DefaultSocketDir()) })
	address := &net.UnixAddr{Net: "unixgram", Name: "@" + filepath.Base(dir.DefaultSocketDir())}
	manager, err := net.ListenUnixgram(address.Net, address)
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Close()
	daemon := exec.CommandContext(t.Context(), binary, "serve")
	daemon.Env = []string{"GW_HOME=" + string(dir), "NOTIFY_SOCKET=" + address.Name}
	if err := daemon.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = daemon.Wait() })
	message := make([]byte, 256)
	_ = manager.SetReadDeadline(time.Now().Add(time.Minute))
	if n, err := manager.Read(message); err != nil || string(message[:n]) != "READY=1" {
		t.Fatalf("%v: %q", err, message[:n])
	}
	for _, socket := range []string{dir.AdminSocket(), filepath.Join(dir.DefaultSocketDir(), "gw.sock")} {
		conn, err := client.DialUnix(t.Context(), socket)
		if err != nil {
			t.Fatal(err)
		}
		conn.Close()
	}
}

func TestDedicatedUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can be several users")
	}
	needFile(t, "/usr/bin/setpriv")
	needFile(t, "/usr/bin/curl")
	if err := exec.Command("unshare", "--mount", "--pid", "--fork", "--mount-proc", "true").Run(); err != nil {
		t.Skipf("namespaces are forbidden here: %v", err)
	}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer s3cret-api-token-value" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer api.Close()
	script := exec.Command("bash", "testdata/dedicated.sh", binary, api.URL)
	script.Env = []string{"PATH=/run/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	script.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Setsid: true}
	if output, err := script.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
