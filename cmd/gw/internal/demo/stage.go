package demo

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"gw/channels/sshchannel/sshtest"
	"gw/gateway/client"
	"gw/gateway/home"
	"gw/janitor/sandbox/fspath"
)

const exitRefused = 77

const configTemplate = `socket_dir = %q

[http.api]
url = %q
ca_file = "api.pem"
secret = "api-token"

[ssh.build]
address = %q
user = "demo"
secret = "build-key"
host_key = %q
shell = false

[profile.default]
allow = ["api GET /user", "build uname -s"]
`

// stage is the folder, the servers and the daemon. After its first error, every step does nothing.
type stage struct {
	ctx    context.Context
	screen Screen
	binary string
	folder string
	home   home.Dir
	err    error

	api    *httptest.Server
	sshd   *sshtest.Server
	daemon *exec.Cmd
}

func newStage(ctx context.Context, screen Screen) (s *stage, err error) {
	s = &stage{ctx: ctx, screen: screen}
	s.binary, err = os.Executable()
	if err != nil {
		return nil, err
	}
	s.folder, err = os.MkdirTemp("", "gw-demo-")
	if err != nil {
		return nil, err
	}
	s.home = home.Dir(s.path("home"))
	return s, nil
}

func (s *stage) close() {
	if s.daemon != nil {
		_ = s.daemon.Process.Kill()
		_ = s.daemon.Wait()
	}
	if s.api != nil {
		s.api.Close()
	}
	if s.sshd != nil {
		s.sshd.Close()
	}
	_ = fspath.RemoveAll(s.folder)
}

func (s *stage) path(name string) string { return filepath.Join(s.folder, name) }

func (s *stage) do(step func() error) {
	if s.err == nil {
		s.err = step()
	}
}

func (s *stage) say(text string) {
	if s.err == nil {
		s.screen.Comment(text)
	}
}

// shell runs a line in the folder, where gw is this program and has the temporary home.
func (s *stage) shell(line string) *exec.Cmd {
	command := exec.CommandContext(s.ctx, "/bin/sh", "-c", `gw() { exec "$0" "$@"; }; `+line, s.binary)
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "GW_") })
	command.Dir, command.Env = s.folder, slices.Concat(inherited, []string{"GW_HOME=" + string(s.home)})
	return command
}

// run shows a line, runs it, and returns its stdout.
func (s *stage) run(wantStatus int, line string) string {
	var stdout bytes.Buffer
	s.do(func() error {
		s.screen.Command(line)
		command := s.shell(line)
		command.Stdout, command.Stderr = io.MultiWriter(s.screen.Output, &stdout), s.screen.Output
		if err := command.Run(); command.ProcessState == nil {
			return err
		}
		status := command.ProcessState.ExitCode()
		if status != wantStatus {
			return fmt.Errorf("`%s` exited %d, and should have exited %d", line, status, wantStatus)
		}
		if status != 0 {
			fmt.Fprintf(s.screen.Output, "(exit %d)\n", status)
		}
		return nil
	})
	return stdout.String()
}

// startServers starts an API that wants a token and echoes it, and an SSH server that wants the key.
func (s *stage) startServers(authorizedKey string) {
	s.do(func() error {
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(authorizedKey))
		if err != nil {
			return err
		}
		s.sshd, err = sshtest.Start(key)
		if err != nil {
			return err
		}
		token := "demo_" + rand.Text()
		s.api = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer "+token {
				http.Error(w, "wrong token", http.StatusUnauthorized)
				return
			}
			_ = json.NewEncoder(w).Encode(map[string]string{"login": "demo-bot", "you_sent": r.Header.Get("Authorization")})
		}))
		config := fmt.Sprintf(configTemplate, s.path("sockets"), s.api.URL, s.sshd.Address, strings.TrimSpace(s.sshd.HostKey))
		return errors.Join(
			os.WriteFile(s.path("token.txt"), []byte(token+"\n"), 0o600),
			os.WriteFile(s.home.Path("api.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.api.Certificate().Raw}), 0o600),
			os.WriteFile(s.home.Config(), []byte(config), 0o600))
	})
}

func (s *stage) serve() {
	s.do(func() error {
		const line = "gw serve >serve.log 2>&1"
		s.screen.Command(line + " &")
		daemon := s.shell(line)
		daemon.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		if err := daemon.Start(); err != nil {
			return err
		}
		s.daemon = daemon
		ctx, cancel := context.WithTimeout(s.ctx, 30*time.Second)
		defer cancel()
		gw, err := client.Await(ctx, s.home.AdminSocket())
		if err != nil {
			said, _ := os.ReadFile(s.path("serve.log"))
			return fmt.Errorf("the daemon did not start: %s", said)
		}
		return gw.Close()
	})
}
