package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"gw/gateway/client"
	"gw/janitor/nstest"
	"gw/janitor/sandbox/fspath"
)

// The world's other machine, which is only two more addresses of its loopback.
const (
	remote4    = "192.0.2.10"
	remote6    = "2001:db8::10"
	worldHosts = "127.0.0.1 localhost own.test local.test\n::1 localhost\n" + remote4 + " outside.test forge.test mail.test\n"
)

// world is a network namespace with nothing but a test's servers, a gateway and its runs. Only the test's own
// goroutine is inside, so it must be the one to listen, dial and start processes.
type world struct {
	*testing.T
	users
	// folder holds the user's home and the gateway's.
	folder string
	daemon *exec.Cmd
}

// users are the uids of whoever starts runs, and of the gateway.
type users struct{ user, gateway uint32 }

var userSetups = map[string]users{"root": {0, 0}, "ordinary": {1, 1}, "dedicated": {1, 61001}}

// inWorlds runs body in a world for each of the named userSetups, or for all.
func inWorlds(t *testing.T, body func(w *world), setups ...string) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can be several users, in a network of its own")
	}
	if setups == nil {
		setups = []string{"root", "ordinary", "dedicated"}
	}
	for _, setup := range setups {
		t.Run(setup, func(t *testing.T) {
			t.Parallel()
			if nstest.Isolate(t) {
				runtime.LockOSThread() // For good: the process runs only this test.
				body(newWorld(t, userSetups[setup]))
			}
		})
	}
}

func newWorld(t *testing.T, who users) *world {
	w := &world{T: t, users: who}
	w.need("ip", "curl", "/usr/bin/python3")
	w.check(syscall.Unshare(syscall.CLONE_NEWNET))
	script := fmt.Sprintf("ip link set lo up && ip address add %s dev lo && ip address add %s dev lo nodad", remote4, remote6)
	if output, err := exec.Command("sh", "-c", script).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	// Not t.TempDir: other users must reach it, and sockets need a short path.
	folder, err := os.MkdirTemp("", "gw-net-") //nolint:usetesting // See above.
	w.check(err)
	t.Cleanup(func() { _ = fspath.RemoveAll(folder) })
	w.folder = folder
	w.check(os.Chmod(folder, 0o755))
	for name, owner := range map[string]uint32{"user": w.user, "user/work": w.user, "gateway": w.gateway, "sockets": w.gateway} {
		w.check(os.MkdirAll(w.path(name), 0o755))
		w.check(os.Chown(w.path(name), int(owner), int(owner)))
	}
	w.replace("/etc/hosts", worldHosts)
	w.replace("/etc/resolv.conf", "nameserver "+remote4+"\noptions timeout:1 attempts:1\n")
	return w
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) need(programs ...string) {
	w.Helper()
	for _, program := range programs {
		missing, err := lacks(program)
		if w.check(err); missing {
			w.Skip("needs", program)
		}
	}
}

func (w *world) path(name string) string { return filepath.Join(w.folder, name) }

func (w *world) write(name, content string) string {
	w.check(os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
	w.check(os.WriteFile(w.path(name), []byte(content), 0o644))
	return w.path(name)
}

// replace lays content over a system file, in the test's own mount namespace.
func (w *world) replace(path, content string) {
	w.check(syscall.Mount(w.write("system"+path, content), path, "", syscall.MS_BIND, ""))
}

// bring copies files of testdata/network to the working folder.
func (w *world) bring(names ...string) {
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join("testdata/network", name))
		w.check(err)
		w.write("user/work/"+name, string(content))
	}
}

// configure writes gw.toml.
func (w *world) configure(config string) {
	head := fmt.Sprintf("socket_dir = %q\n", w.path("sockets/runs"))
	if w.gateway != w.user {
		head += fmt.Sprintf("admin_socket = %q\nadmins = [%d]\n", w.adminSocket(), w.user)
	}
	file := w.write("gateway/home/gw.toml", head+config)
	w.check(os.Chmod(filepath.Dir(file), 0o700))
	for _, path := range []string{file, filepath.Dir(file)} {
		w.check(os.Chown(path, int(w.gateway), int(w.gateway)))
	}
}

func (w *world) adminSocket() string {
	if w.gateway != w.user {
		return w.path("sockets/admin.sock")
	}
	return w.path("gateway/home/admin.sock")
}

// serve starts the gateway, and waits until it answers.
func (w *world) serve() {
	w.Helper()
	if output, err := w.commandOf(w.gateway, "gw check --home "+w.path("gateway/home")).CombinedOutput(); err != nil {
		w.Fatalf("%v: %s", err, output)
	}
	daemon := w.commandOf(w.gateway, "exec gw serve")
	daemon.Env, daemon.Stderr = append(daemon.Env, "GW_HOME="+w.path("gateway/home")), os.Stderr
	w.check(daemon.Start())
	w.daemon = daemon
	w.Cleanup(func() {
		_ = daemon.Process.Kill()
		_ = daemon.Wait()
	})
	ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
	defer cancel()
	gw, err := client.Await(ctx, w.adminSocket())
	w.check(err)
	gw.Close()
}

func (w *world) halt(signal syscall.Signal) {
	w.check(w.daemon.Process.Signal(signal))
	_ = w.daemon.Wait()
}

func (w *world) commandOf(uid uint32, script string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(w.Context(), 2*time.Minute)
	w.Cleanup(cancel)
	shell := exec.CommandContext(ctx, "bash", "-c", script)
	shell.Dir, shell.WaitDelay = w.path("user/work"), time.Second
	shell.Env = []string{"HOME=" + w.path("user"), "PATH=" + filepath.Dir(binary) + ":/usr/bin:/bin:/usr/sbin"}
	shell.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return shell
}

// command is a script of the user's, outside any run.
func (w *world) command(script string) *exec.Cmd {
	shell := w.commandOf(w.user, script)
	if w.gateway != w.user {
		shell.Env = append(shell.Env, "GW_ADMIN_SOCKET="+w.adminSocket())
	} else {
		shell.Env = append(shell.Env, "GW_HOME="+w.path("gateway/home"))
	}
	return shell
}

// do runs a script that must succeed, and returns all that it printed.
func (w *world) do(script string) string {
	w.Helper()
	output, err := w.command(script).CombinedOutput()
	if err != nil {
		w.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// want fails the test unless text holds each of the parts.
func (w *world) want(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// await repeats a script until it succeeds, and returns what it printed then.
func (w *world) await(script string) string {
	w.Helper()
	return w.do(fmt.Sprintf(`until said=$( (%s) 2>&1); do ((SECONDS < 60)) || { echo "$said"; exit 1; }; sleep 0.02; done; echo "$said"`, script))
}

// actions lists a run's, each as its outcome and target on a line.
func (w *world) actions(runID string) (list string) {
	w.Helper()
	for line := range strings.Lines(w.do("gw audit log --json --run " + runID)) {
		var action struct{ Outcome, Target string }
		w.check(json.Unmarshal([]byte(line), &action))
		list += action.Outcome + " " + action.Target + "\n"
	}
	return list
}

// session is a shell in a run, which goes on while the test does other things.
type session struct {
	w      *world
	run    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
	// told is the file that gets what `gw run` says.
	told string
}

func (w *world) startRun(id, flags string) *session {
	s := &session{w: w, told: w.path("user/" + id + ".told")}
	s.run = w.command(fmt.Sprintf("exec gw run --id %s %s -- bash 2>%s", id, flags, s.told))
	var err error
	s.input, err = s.run.StdinPipe()
	w.check(err)
	output, err := s.run.StdoutPipe()
	w.check(err)
	s.output = bufio.NewReader(output)
	w.check(s.run.Start())
	s.do("true")
	return s
}

// do returns what a command printed, whether it succeeded or not.
func (s *session) do(command string) string {
	s.w.Helper()
	fmt.Fprintf(s.input, "{ %s\n} </dev/null 2>&1; printf '\\0'\n", command)
	output, err := s.output.ReadString(0)
	if err != nil {
		told, _ := os.ReadFile(s.told)
		s.w.Fatalf("%s: %v\n%s%s", command, err, output, told)
	}
	return strings.TrimSuffix(output, "\x00")
}

// serveText starts a web server in the run, and waits until it answers there.
func (s *session) serveText(address string, port int, text string) {
	s.do(fmt.Sprintf(`mkdir -p /tmp/%[2]d; echo %[3]s >/tmp/%[2]d/index.html
		/usr/bin/python3 -m http.server --bind %[1]s --directory /tmp/%[2]d %[2]d >/tmp/%[2]d.log 2>&1 &
		until ss -Hltnp sport = %[2]d | grep -q python; do sleep 0.02; done`, address, port, text))
}

func (s *session) end() {
	s.w.Helper()
	s.input.Close()
	s.w.check(s.run.Wait())
}

// greeter is a server that speaks first, on every address. It counts its callers.
func (w *world) greeter(network, address string) *atomic.Int32 {
	listener, err := net.Listen(network, address)
	w.check(err)
	w.Cleanup(func() { listener.Close() })
	calls := new(atomic.Int32)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			calls.Add(1)
			fmt.Fprintln(conn, "hello from", address)
			conn.Close()
		}
	}()
	return calls
}
