package promises

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"

	"gw/channels/sshchannel/sshtest"
	gwv1 "gw/proto/gw/v1"
)

var sshChannel = &channel{
	name:    "ssh",
	start:   startSSH,
	secrets: map[string]string{"build-key": string(pem.EncodeToMemory(keyFile))},
	echo: func(*testing.T) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintln(w, "begin", spellings(secret), string(pem.EncodeToMemory(keyFile)), "end")
		}
	},
	redactedEcho: `begin [redacted] [redacted] [redacted] "[redacted]" `,
	// A command is sent no credential, so a secret is held back only from its half.
	heldBack: secret[:20],
	lacks:    lacks{queries: "a command is recorded whole"},
}

var userKey, keyFile = func() (ssh.PublicKey, *pem.Block) {
	public, private, _ := ed25519.GenerateKey(nil)
	key, _ := ssh.NewPublicKey(public)
	block, _ := ssh.MarshalPrivateKey(private, "")
	return key, block
}()

// keyPart is text of the key's file that encodes private bytes, which begin at offset 161.
var keyPart = base64.StdEncoding.EncodeToString(keyFile.Bytes[162:174])

// sshServer is a host whose one command, visit, is this test's own program.
type sshServer struct {
	host *sshtest.Server
	// shell is false where the server has no PID namespace in which gw could search for processes.
	shell bool
	// link stands between gw and the host, so that a handler can break the connection.
	link    net.Listener
	cutLink func()
	// handler is the address to which visit sends an action.
	handler, program string
}

func startSSH(t *testing.T, arrived func(), handler http.HandlerFunc) server {
	program, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	s := &sshServer{shell: true, program: program}
	s.host, err = sshtest.StartOpenSSH(t.TempDir(), userKey)
	if (errors.Is(err, sshtest.ErrNoSSHD) || errors.Is(err, sshtest.ErrNoNamespace)) && os.Getenv("CI") == "" {
		t.Logf("using sshtest's own server: %v", err)
		s.shell = false
		s.host, err = sshtest.Start(userKey)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.host.Close)

	linked, cut := context.WithCancel(context.Background())
	s.cutLink = cut
	s.link = listen(t, func(near *net.TCPConn) { relay(linked, near, s.host.Address) })
	s.handler = listen(t, func(conn *net.TCPConn) {
		arrived()
		serveBare(conn, func(w http.ResponseWriter, r *http.Request) {
			defer func() {
				if value := recover(); value == http.ErrAbortHandler { //nolint:errorlint // It is a panic's value.
					cut()
					<-r.Context().Done() // Or the command's exit could overtake the break.
				} else if value != nil {
					panic(value)
				}
			}()
			handler(w, r)
		})
	}).Addr().String()
	return s
}

func relay(ctx context.Context, near net.Conn, address string) {
	far, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { near.Close() })()
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, near)
	}()
	_, _ = io.Copy(near, far)
}

func (s *sshServer) table() string {
	return fmt.Sprintf("[ssh.build]\naddress = %q\nuser = %q\nhost_key = %q\nsecret = 'build-key'\nshell = %t\n", s.link.Addr(), s.host.User, s.host.HostKey, s.shell)
}

func (s *sshServer) rules(p profile) string {
	return ruleLists(p, func(area string) string {
		if area == everywhere {
			return "build"
		}
		return fmt.Sprintf("build %s %s * /%s/*", quote(s.program), visitCommand, area)
	})
}

func (s *sshServer) request(path, input string) request {
	return sshRequest(strings.Join([]string{quote(s.program), visitCommand, s.handler, quote(path)}, " "), input)
}

func sshRequest(command, input string) request {
	sent := &gwv1.SshCommand{Service: "build", Command: command, Stdin: []byte(input)}
	return request{api: &gwv1.Action{Kind: &gwv1.Action_Ssh{Ssh: sent}}, input: sent.GetStdin(), target: command}
}

func (s *sshServer) close() {
	s.link.Close()
	s.cutLink()
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

const visitCommand = "visit"

// visit is the remote command. It passes its stdin to the handler at address, and prints the answer.
func visit(address, path string) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		panic(err)
	}
	fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: host\r\nTransfer-Encoding: chunked\r\n\r\n", path)
	_, _ = io.Copy(httputil.NewChunkedWriter(conn), os.Stdin)
	fmt.Fprint(conn, "0\r\n\r\n")
	var out io.Writer = os.Stdout
	if path == "/open/echo" {
		out = io.MultiWriter(os.Stdout, os.Stderr)
	}
	_, _ = io.Copy(out, conn)
	syscall.Exit(0) // With the race detector, os.Exit takes a second.
}
