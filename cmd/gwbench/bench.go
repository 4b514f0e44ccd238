package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// row is one named measurement, which prints one or more lines of the table.
type row struct {
	name, about string
	run         func(*bench)
	// needs are programs without which the row is skipped.
	needs []string
	// long rows run only by name or with -all.
	long bool
	// isolated rows run in a PID namespace of their own, and offline ones in a network namespace too.
	isolated, offline bool
}

// bench is a row being measured. As with testing.T, only the row's own goroutine may fail it.
type bench struct {
	settings
	ctx      context.Context
	name     string
	cleanups []func()
}

// abort is the panic with which check ends a row.
type abort struct{ error }

// errSkipped marks a row that this machine cannot run.
var errSkipped = errors.New("skipped")

func check(err error) {
	if err != nil {
		panic(abort{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func catch(work func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case abort:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	work()
	return nil
}

// expect is the error of a reply that is not what was asked for.
func expect[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s is %v, not %v", what, got, want)
	}
	return nil
}

func missing(programs ...string) error {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%w: %s is not installed", errSkipped, program)
		}
	}
	return nil
}

func (s settings) measure(ctx context.Context, r row) error {
	b := &bench{settings: s, ctx: ctx, name: r.name}
	err := b.try(func() {
		check(missing(r.needs...))
		if r.isolated && !isolated() {
			b.isolate(r.offline)
		} else {
			r.run(b)
		}
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errSkipped):
		b.printCells(err.Error(), "", "", "", "", "", "")
		return nil
	case isolated():
		return err // The process outside reports it.
	}
	b.printCells("failed, so its figures do not count", "", "", "", "", "**no**", "")
	return fmt.Errorf("%s: %w", r.name, err)
}

// try does the work and then the cleanups, last first, and returns the first failure.
func (b *bench) try(work func()) error {
	err := catch(work)
	for _, cleanup := range slices.Backward(b.cleanups) {
		err = cmp.Or(err, catch(cleanup))
	}
	return err
}

func (b *bench) cleanup(work func()) { b.cleanups = append(b.cleanups, work) }

// folder is deleted when the row ends.
func (b *bench) folder() string {
	dir := must(os.MkdirTemp(b.dir, ""))
	b.cleanup(func() { check(os.RemoveAll(dir)) })
	return dir
}

// command prepares a process that dies with this one. None of the user's own settings reach it.
func (b *bench) command(env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(b.ctx, args[0], args[1:]...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + b.dir}, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Stderr, cmd.WaitDelay = new(bytes.Buffer), time.Second
	return cmd
}

// explained adds what a command that has ended said to its error.
func explained(cmd *exec.Cmd, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, cmd.Stderr)
	}
	return nil
}

func output(cmd *exec.Cmd) []byte {
	printed, err := cmd.Output()
	check(explained(cmd, err))
	return printed
}

// announced starts a process that is killed when the row ends, and waits for its first line.
func (b *bench) announced(cmd *exec.Cmd) (line string, pid int) {
	printed := must(cmd.StdoutPipe())
	check(cmd.Start())
	b.cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	line, err := bufio.NewReader(printed).ReadString('\n')
	if err != nil {
		check(explained(cmd, errors.Join(err, cmd.Wait())))
	}
	return strings.TrimSpace(line), cmd.Process.Pid
}

// role runs this program again as another part of the benchmark.
func (b *bench) role(name string, args ...string) *exec.Cmd {
	return b.command([]string{roleVariable + "=" + name}, append([]string{must(os.Executable())}, args...)...)
}

// await polls until done, for a minute at most.
func (b *bench) await(what string, done func() bool) {
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		check(b.ctx.Err())
		if time.Since(start) > time.Minute {
			check(fmt.Errorf("gave up waiting for %s", what))
		}
	}
}

func isolated() bool { return os.Getenv(roleVariable) == "isolated" && os.Getppid() == 1 }

// isolate measures the row in a new PID namespace, below a shell that reaps. What it leaves ends with it.
func (b *bench) isolate(offline bool) {
	unshare, script := []string{"unshare", "--pid", "--fork", "--mount-proc", "--kill-child"}, `"$@"; exit $?`
	if os.Getuid() != 0 {
		unshare = append(unshare, "--map-current-user")
	}
	if offline {
		unshare, script = append(unshare, "--net", "--keep-caps"), "ip link set lo up && setpriv --inh-caps=-all --ambient-caps=-all "+script
	}
	if err := b.command(nil, append(unshare, "true")...).Run(); err != nil {
		check(fmt.Errorf("%w: unshare cannot make its namespaces", errSkipped))
	}
	cmd := b.command([]string{roleVariable + "=isolated"}, append(unshare, "sh", "-c", script, "sh", must(os.Executable()),
		"-gw", b.gw, "-dir", b.dir, fmt.Sprint("-rounds=", b.rounds), fmt.Sprint("-seconds=", b.seconds), fmt.Sprint("-scale=", b.scale),
		fmt.Sprint("-soak=", b.soak), b.name)...)
	cmd.Stdout = b.out
	check(explained(cmd, cmd.Run()))
}

// counter discards what is written to it.
type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}
