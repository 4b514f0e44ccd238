package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

func signRow(b *bench) {
	dir := b.folder()
	key, allowed := filepath.Join(dir, "key"), filepath.Join(dir, "allowed")
	output(b.command(nil, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key))
	check(os.WriteFile(allowed, append([]byte("gwbench "), must(os.ReadFile(key+".pub"))...), 0o600))
	d := b.newDaemon("", "[signer.commits]\nsecret = 'key'\n[profile.default]\nallow = ['commits sign']\n").start()
	d.setSecret("key", must(os.ReadFile(key)))
	r := d.newRun()

	git := func(args ...string) []string { return append([]string{"git", "-C", dir}, args...) }
	output(b.command(nil, git("init")...))
	for name, value := range map[string]string{
		"user.name": "gwbench", "user.email": "gwbench", "gc.auto": "0",
		"gpg.format": "ssh", "user.signingkey": key, "gpg.ssh.allowedSignersFile": allowed,
	} {
		output(b.command(nil, git("config", name, value)...))
	}
	verified := func(server int, command func() *exec.Cmd) side {
		return func() sample {
			measured := b.lone(server, prints(0, command))()
			output(b.command(nil, git("verify-commit", "HEAD")...))
			return measured
		}
	}
	for _, size := range []int{smallReply, 10 * smallReply} {
		commit := git("commit", "--quiet", "--allow-empty", "--gpg-sign", "--message=Sign\n\n"+string(repeated("Retry the upload when the queue is full.\n", size)))
		sides := b.alternate(
			verified(d.pid, func() *exec.Cmd { return r.command(1, commit...) }),
			verified(0, func() *exec.Cmd { return b.command(nil, commit...) }))
		b.report(compared(fmt.Sprintf("time, with a message of %d KiB", size>>10), milliseconds, latency, sides[0], sides[1], target{}))
	}
}
