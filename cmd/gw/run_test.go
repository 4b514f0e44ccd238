package main

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"gw/janitor/nstest"
	"gw/janitor/sandbox/fspath"
)

// runUser is an account whose home holds only its working folder, ~/work, and the prelude,
// in a PID namespace that holds only the test.
type runUser struct {
	t          *testing.T
	home       string
	credential *syscall.Credential
}

// asEachUser runs body as whoever runs the tests and, for root, as an ordinary user too.
func asEachUser(t *testing.T, body func(t *testing.T, user *runUser)) {
	// An account that ssh can look up, and not nobody, whom every unmapped owner looks like.
	const ordinary = 1
	users := map[string]*syscall.Credential{"ordinary": nil}
	if os.Geteuid() == 0 {
		users = map[string]*syscall.Credential{"root": nil, "ordinary": {Uid: ordinary, Gid: ordinary}}
	}
	for name, credential := range users {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !nstest.Isolate(t) {
				return
			}
			// Not t.TempDir: another user must reach it, and sockets need a short path.
			home, err := os.MkdirTemp("", "gw-run-") //nolint:usetesting // See above.
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = fspath.RemoveAll(home) })
			for _, dir := range []string{home, home + "/work", home + "/bin"} {
				if err = os.MkdirAll(dir, 0o755); err == nil && credential != nil {
					err = os.Chown(dir, ordinary, ordinary)
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			body(t, &runUser{t, home, credential})
		})
	}
}

// bash prepares a shell that has the functions of testdata/run/prelude.bash, as do the shells below it.
func (u *runUser) bash(args ...string) *exec.Cmd {
	// A run sees ~/bin.
	prelude := filepath.Join(u.home, "bin", "prelude.bash")
	if err := os.WriteFile(prelude, []byte(u.read("testdata/run/prelude.bash")), 0o644); err != nil {
		u.t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(u.t.Context(), 2*time.Minute)
	u.t.Cleanup(cancel)
	shell := exec.CommandContext(ctx, "bash", args...)
	shell.Dir, shell.WaitDelay = filepath.Join(u.home, "work"), time.Second
	shell.Env = []string{
		"HOME=" + u.home, "GW_HOME=" + u.home + "/.local/state/gw", "TMUX_TMPDIR=" + u.home, "BASH_ENV=" + prelude,
		"PATH=" + filepath.Dir(binary) + ":/usr/local/bin:/usr/bin:/bin", "TERM=dumb", "CI=" + os.Getenv("CI"),
	}
	shell.SysProcAttr = &syscall.SysProcAttr{Credential: u.credential, Setsid: true}
	return shell
}

func (u *runUser) read(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		u.t.Fatal(err)
	}
	return string(text)
}

// script fails the test if one of the script's commands fails.
func (u *runUser) script(name, text string) {
	const exitSkip = 99
	// In a file, since pgrep would find its words in an argument.
	file := filepath.Join(u.home, filepath.Base(name))
	if err := os.WriteFile(file, []byte("strict; "+text), 0o644); err != nil {
		u.t.Fatal(err)
	}
	shell := u.bash(file)
	output, err := shell.CombinedOutput()
	if shell.ProcessState.ExitCode() == exitSkip {
		u.t.Skipf("%s", output)
	}
	if err != nil {
		u.t.Fatalf("%v\n%s", err, output)
	}
}

func TestRunLetsSSHReadRootsConfiguration(t *testing.T) {
	t.Parallel()
	const included = "/etc/ssh/ssh_config.d"
	if _, err := os.Stat(included); err != nil || os.Geteuid() != 0 {
		t.Skip("needs root, and", included)
	}
	asEachUser(t, func(t *testing.T, user *runUser) {
		// The test has a mount namespace of its own.
		if err := syscall.Mount("tmpfs", included, "tmpfs", 0, "mode=0755"); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(included+"/port.conf", []byte("Port 2222\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		user.script("ssh.sh", "need ssh; serve; exits 0 gw run ssh -TG example.com; has out 'port 2222'")
	})
}

func TestRunIsKnownToAGatewayOfAnotherUser(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	asEachUser(t, func(_ *testing.T, user *runUser) {
		if user.credential == nil {
			return
		}
		user.script("serve.sh", `serve 'admins = [0]'; ln "$GW_HOME/admin.sock" leaked.sock; ln "$GW_HOME/admin-network.sock" leaked-network.sock`)
		user.credential = nil
		user.script("run.sh", `export GW_ADMIN_SOCKET=$PWD/leaked.sock; ask='env -u GW_RUN_TOKEN gw runs create'
			exits 0 gw run --no-confine $ask; exits 77 gw run $ask`)
	})
}

func TestCurlReachesAServiceFromAConfinedRun(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(_ *testing.T, user *runUser) {
		upstream := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(w, r.Header.Get("Authorization") == "Bearer tok_4f9a2c7e1b8d", r.Header.Get("Authorization"))
		}))
		defer upstream.Close()
		ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: upstream.Certificate().Raw})
		user.script("curl.sh", fmt.Sprintf(`need curl; url=%s; echo '%s' >ca.pem
			serve "$(printf '[http.api]\nurl = "%%s"\nca_file = "%%s"\nsecret = "token"\n[profile.default]\nallow = ["api GET /**"]' $url $PWD/ca.pem)"
			echo tok_4f9a2c7e1b8d | gw secrets set token
			exits 0 gw run --id agent -- sh -c "curl -fsS $url/user && curl -sS -X DELETE $url/user"
			has out '^true Bearer '; fails grep tok_4f9a out; has out policy_denied; has err 'policy_denied: api DELETE /user'
			exits 0 gw audit log --json --run agent; has out '"target":"GET /user","outcome":"ok".*"door":"network"'`, upstream.URL, ca))
	})
}

func TestRun(t *testing.T) {
	t.Parallel()
	scripts, _ := filepath.Glob("testdata/run/*.sh")
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".sh"), func(t *testing.T) {
			t.Parallel()
			asEachUser(t, func(_ *testing.T, user *runUser) {
				if filepath.Base(script) == "builds.sh" {
					user.lendToolchains()
				}
				user.script(script, user.read(script))
			})
		})
	}
}

// lendToolchains mounts the machine's Go and rustup read-only in the user's home, if the test may mount.
func (u *runUser) lendToolchains() {
	goRoot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil || os.Geteuid() != 0 {
		return
	}
	own := os.Getenv("HOME")
	for place, source := range map[string]string{"sdk/go": strings.TrimSpace(string(goRoot)), ".rustup": own + "/.rustup", ".cargo/bin": own + "/.cargo/bin"} {
		if !fspath.IsDir(source) {
			continue
		}
		place = filepath.Join(u.home, place)
		if err := errors.Join(os.MkdirAll(place, 0o755), syscall.Mount(source, place, "", syscall.MS_BIND, "")); err != nil {
			u.t.Fatal(err)
		}
		u.t.Cleanup(func() { _ = syscall.Unmount(place, syscall.MNT_DETACH) })
		if err := syscall.Mount("", place, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, ""); err != nil {
			u.t.Fatal(err)
		}
	}
}

// A container's /etc has files mounted in it, so it cannot have an overlay of its own.
func TestRunKeepsRootFromTheSystemsPrivateFiles(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 || !fspath.IsDir("/opt") {
		t.Skip("needs root, and /opt")
	}
	asEachUser(t, func(_ *testing.T, user *runUser) {
		if user.credential != nil {
			return
		}
		user.script("system.sh", `serve; mount -t tmpfs -o mode=755 opt /opt
			mkdir -p /opt/app /opt/closed/project; chmod 700 /opt/closed
			private=(/opt/key /opt/app/key /opt/closed/file); public=(/opt/hosts /opt/app/public)
			echo text | tee "${private[@]}" "${public[@]}" >/dev/null; chmod 600 /opt/key /opt/app/key
			for mounted in no yes; do
				[ $mounted = no ] || mount --bind /opt/app/public /opt/hosts
				same "$(gw run grep -ls . "${private[@]}" "${public[@]}" | xargs)" "${public[*]}"
				gw run --expose /opt/app/key grep -q . /opt/app/key
				env -C /opt/closed/project gw run sh -c 'touch new && test ! -e ../file'
			done`)
	})
}
