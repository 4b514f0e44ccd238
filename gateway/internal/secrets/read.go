package secrets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"gw/channels/textfile"
)

// read returns the source's value. Its errors hold nothing that the source printed, nor a
// command's arguments, as they reach the agent.
func (s Source) read() ([]byte, error) {
	var out boundedBuffer
	read := s.runCommand
	if s.File != "" {
		read = s.readFile
	}
	// A source that gives too much fails with a broken pipe. CleanSecret names the real cause.
	if err := read(&out, cmp.Or(s.Timeout, defaultTimeout)); err != nil && len(out.data) <= textfile.MaxSecret {
		return nil, err
	}
	value, err := textfile.CleanSecret(out.data)
	if err != nil {
		return nil, fmt.Errorf("the value from its %s %w", s.kind(), err)
	}
	return value, nil
}

func (s Source) readFile(out io.Writer, timeout time.Duration) error {
	// O_NONBLOCK and the deadline keep a named pipe from blocking for ever.
	f, err := os.OpenFile(s.File, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err == nil {
		defer f.Close()
		_ = f.SetReadDeadline(time.Now().Add(timeout)) // regular files have none
		_, err = io.Copy(out, f)
	}
	if err != nil {
		return fmt.Errorf("%w; check the path in gw.toml, and that the gateway's user may read it", err)
	}
	return nil
}

func (s Source) runCommand(out io.Writer, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, s.Command[0], s.Command[1:]...)
	cmd.Stdout = out
	// A session of its own is a process group to kill, and has no terminal to prompt on.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A password manager may leave an agent behind that keeps the output open.
	cmd.WaitDelay = time.Second
	switch err := cmd.Run(); {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%s did not finish in %v; check that it needs no input, or raise its timeout in gw.toml", s.Command[0], timeout)
	default:
		return fmt.Errorf("%s failed (%w); run the command as the gateway's user to see why", s.Command[0], err)
	}
}

// boundedBuffer fails once it holds more than any value may.
type boundedBuffer struct{ data []byte }

func (b *boundedBuffer) Write(p []byte) (int, error) {
	b.data = append(b.data, p...)
	if len(b.data) > textfile.MaxSecret {
		return len(p), io.ErrShortBuffer
	}
	return len(p), nil
}
