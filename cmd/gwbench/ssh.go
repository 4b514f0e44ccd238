package main

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/crypto/ssh"

	"gw/channels/sshchannel/sshtest"
	gwv1 "gw/proto/gw/v1"
)

// host is an sshd to which gw and an OpenSSH master each hold a connection.
type host struct {
	*sshtest.Server
	dir, sshConfig string
	masterPID      int
	run            *runner
	identity       ssh.Signer
}

// startHost returns the sshd alone, and the key that it accepts.
func (b *bench) startHost() (*host, []byte) {
	public, private, err := ed25519.GenerateKey(nil)
	check(err)
	key := pem.EncodeToMemory(must(ssh.MarshalPrivateKey(private, "")))
	h := &host{dir: b.folder(), identity: must(ssh.NewSignerFromKey(private))}
	// Both clients get the same fast cipher. OpenSSH's own first choice is slower.
	h.Server, err = sshtest.StartOpenSSH(h.dir, must(ssh.NewPublicKey(public)), "Ciphers aes128-gcm@openssh.com", "Subsystem sftp internal-sftp")
	if errors.Is(err, sshtest.ErrNoSSHD) || errors.Is(err, sshtest.ErrNoNamespace) {
		err = fmt.Errorf("%w: %w", errSkipped, err)
	}
	check(err)
	b.cleanup(h.Close)
	return h, key
}

// service makes the sshd the service box.
func (h *host) service() string {
	return fmt.Sprintf("[ssh.box]\naddress = %q\nuser = %q\nhost_key = %q\nsecret = 'key'\n", h.Address, h.User, h.HostKey)
}

// newHost allows every command, and what the rules add.
func (b *bench) newHost(rules ...string) *host {
	h, key := b.startHost()
	d := b.newDaemon("", h.service()+"[profile.default]\nallow = ['"+strings.Join(append(rules, "box"), "', '")+"']\n").start()
	d.setSecret("key", key)
	h.run = d.newRun()

	ip, port, err := net.SplitHostPort(h.Address)
	check(err)
	h.sshConfig = filepath.Join(h.dir, "ssh_config")
	for name, text := range map[string]string{
		"id":          string(key),
		"known_hosts": fmt.Sprintf("[%s]:%s %s\n", ip, port, h.HostKey),
		"ssh_config": fmt.Sprintf(`Hostname %s
Port %s
User %s
BatchMode yes
IdentityFile "%[4]s/id"
UserKnownHostsFile "%[4]s/known_hosts"
ControlPath "%[4]s/master"
`, ip, port, h.User, h.dir),
	} {
		check(os.WriteFile(filepath.Join(h.dir, name), []byte(text), 0o600))
	}
	_, h.masterPID = b.announced(b.command(nil, "ssh", "-F", h.sshConfig, "-MN", "-oPermitLocalCommand=yes", "-oLocalCommand=echo ready", "box"))
	return h
}

// sshRow has the remote stop armed. Its yardstick is a session of x/crypto/ssh on a warm connection, and nothing
// else.
func sshRow(b *bench) {
	h := b.newHost()
	d := h.run.daemon
	request := &gwv1.ExecuteRequest{Action: &gwv1.Action{Kind: &gwv1.Action_Ssh{Ssh: &gwv1.SshCommand{Service: "box", Command: "true"}}}}
	pin, _, _, _, err := ssh.ParseAuthorizedKey([]byte(h.HostKey))
	check(err)
	bare := must(ssh.Dial("tcp", h.Address, &ssh.ClientConfig{
		User: h.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(h.identity)}, HostKeyCallback: ssh.FixedHostKey(pin), HostKeyAlgorithms: []string{pin.Type()},
	}))
	defer bare.Close()
	sides := b.alternate(
		b.lone(d.pid, func(int) error {
			d.admitted.Add(1)
			reply, err := h.run.Execute(b.ctx, request)
			result := reply.GetSsh()
			return cmp.Or(err, expect("success", result != nil && result.ExitCode != nil && result.GetExitCode() == 0, true))
		}),
		b.lone(h.masterPID, prints(0, func() *exec.Cmd { return b.command(nil, "ssh", "-F", h.sshConfig, "box", "true") })),
		b.lone(0, func(int) error {
			session, err := bare.NewSession()
			if err != nil {
				return err
			}
			defer session.Close()
			return session.Run("true")
		}))
	b.report(compared("time", milliseconds, latency, sides[0], sides[1], atMost(1.0/3)))
	b.reportYardstick("a bare SSH session", milliseconds, latency, sides[2], sides[1])
}

// sshBulkRow uses AES-128-GCM on both sides. In its yardstick, OpenSSH's caller hashes the bytes.
func sshBulkRow(b *bench) {
	h := b.newHost()
	size, path := int64(b.scaled(bulkSize)), filepath.Join(h.dir, "data")
	file := must(os.Create(path))
	defer file.Close()
	must(io.CopyN(file, &cycle{block: uploadBlock()}, size))
	check(file.Sync())
	compare := func(direction, command string, input, printed int64) {
		// Only one direction carries bytes, so one watcher can see both.
		through := func(server int, watch io.Writer, client func() *exec.Cmd) side {
			return b.once(server, prints(printed, func() *exec.Cmd {
				cmd := client()
				cmd.Stdin, cmd.Stdout = io.TeeReader(io.NewSectionReader(file, 0, input), watch), watch
				return cmd
			}))
		}
		openSSH := func() *exec.Cmd { return b.command(nil, "ssh", "-F", h.sshConfig, "box", command) }
		sides := b.alternate(
			through(h.run.daemon.pid, io.Discard, func() *exec.Cmd { return h.run.command(1, b.gw, "ssh", "box", command) }),
			through(h.masterPID, io.Discard, openSSH), through(h.masterPID, sha256.New(), openSSH))
		b.report(compared(direction, throughput(size), rate, sides[0], sides[1], atLeast(0.8)))
		b.reportYardstick(direction+", OpenSSH with a digest", throughput(size), rate, sides[2], sides[1])
	}
	compare("down", "cat ~/data", 0, size)
	compare("up", fmt.Sprintf(`test "$(wc -c)" = %d`, size), size, 0)
}

// history is input for git fast-import: commits that each add a text file and one that does not compress.
func history(commits int) io.Reader {
	var stream bytes.Buffer
	noise := make([]byte, 32<<10)
	for i := range commits {
		must(rand.Read(noise))
		text := uploadBlock()[i*97%(1<<19):][:8<<10]
		fmt.Fprintf(&stream, "commit refs/heads/main\ncommitter gwbench <> %d +0000\ndata 4\nAdd\n\n", 1_700_000_000+i)
		fmt.Fprintf(&stream, "M 644 inline %d/%d.json\ndata %d\n%s\n", i%64, i, len(text), text)
		fmt.Fprintf(&stream, "M 644 inline %d/%d.bin\ndata %d\n%s\n", i%64, i, len(noise), noise)
	}
	return &stream
}

// gitRow makes a bare clone of 2,000 commits, which are about 65 MB packed.
func gitRow(b *bench) {
	h := b.newHost()
	origin, clone := filepath.Join(h.dir, "origin.git"), filepath.Join(h.dir, "clone.git")
	output(b.command(nil, "git", "init", "--bare", "--initial-branch=main", origin))
	load := b.command(nil, "git", "-C", origin, "fast-import")
	load.Stdin = history(b.scaled(2000))
	output(load)
	output(b.command(nil, "git", "-C", origin, "repack", "-ad", "--window=0"))
	head := func(repository string) string {
		return string(output(b.command(nil, "git", "-C", repository, "rev-parse", "main")))
	}
	through := func(server int, git func(...string) *exec.Cmd) side {
		return func() sample {
			measured := b.once(server, prints(0, func() *exec.Cmd {
				return git("git", "clone", "--quiet", "--bare", "ssh://"+h.User+"@"+h.Address+origin, clone)
			}))()
			check(expect("the clone's head", head(clone), head(origin)))
			check(os.RemoveAll(clone))
			return measured
		}
	}
	sides := b.alternate(
		through(h.run.daemon.pid, func(args ...string) *exec.Cmd { return h.run.command(1, args...) }),
		through(h.masterPID, func(args ...string) *exec.Cmd {
			return b.command([]string{fmt.Sprintf("GIT_SSH_COMMAND=ssh -F %q", h.sshConfig)}, args...)
		}))
	b.report(compared("clones", perSecond, rate, sides[0], sides[1], atLeast(0.8)))
}
