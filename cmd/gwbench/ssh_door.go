package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os/exec"
)

// sshDoorRow times the whole of OpenSSH's client, from a shell that is already there.
func sshDoorRow(b *bench) {
	h := b.newHost()
	d := h.run.daemon
	inRun, outside := b.typeInto(d.newWorkplace(0).sealed("sh")), b.typeInto(b.command(nil, "sh"))
	sides := b.alternate(
		b.lone(d.pid, func(int) error {
			d.admitted.Add(1)
			return inRun("ssh -n box true")
		}),
		b.lone(0, func(int) error { return outside(fmt.Sprintf("ssh -n -F %q -S none box true", h.sshConfig)) }))
	b.report(compared("time", milliseconds, latency, sides[0], sides[1], atMost(0.5)))
}

// converse starts a process that ends with its input.
func (b *bench) converse(cmd *exec.Cmd) (io.Writer, *bufio.Reader) {
	input, output := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	check(cmd.Start())
	b.cleanup(func() {
		input.Close()
		_ = cmd.Wait()
	})
	return input, output
}

// typeInto starts a shell, and returns a function that runs a command in it, which must succeed and print nothing.
func (b *bench) typeInto(shell *exec.Cmd) func(command string) error {
	input, output := b.converse(shell)
	return func(command string) error {
		fmt.Fprintf(input, "%s 2>&1; echo $?\n", command)
		line, err := output.ReadString('\n')
		return cmp.Or(err, expect("the exit status", line, "0\n"))
	}
}
