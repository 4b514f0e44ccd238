// Command gwbench measures gw beside what it replaces. docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// roleVariable makes this program one of the benchmark's other processes.
const roleVariable = "GWBENCH_ROLE"

// settings are what every row shares.
type settings struct {
	gw, other, dir       string
	rounds               int
	seconds, scale, soak float64
	out                  io.Writer
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	var err error
	switch os.Getenv(roleVariable) {
	case "upstream":
		err = serveUpstream(os.Args[1], os.Args[2] == "true")
	case "runaway":
		err = commitExcess(os.Args[1], os.Args[2], os.Args[3])
	case "callers":
		err = callRounds(ctx, os.Args[1], os.Stdin)
	case "baseline":
		err = serveBaseline(os.Args[1], os.Args[2], proxyKind(os.Args[3]), os.Args[4])
	default:
		err = run(ctx, os.Args[1:], os.Stdout)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "gwbench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	s := settings{out: out}
	flags := flag.NewFlagSet("gwbench [flags] [ROW...]", flag.ExitOnError)
	flags.StringVar(&s.gw, "gw", "", "measure the binary at `PATH` instead of building one")
	flags.StringVar(&s.other, "other", "", "in the row builds, the binary at `PATH` is the baseline")
	flags.StringVar(&s.dir, "dir", "/var/tmp", "keep scratch files below this `FOLDER`, which must be on a disk")
	flags.IntVar(&s.rounds, "rounds", 5, "rounds for each side, after one to warm up")
	flags.Float64Var(&s.seconds, "seconds", 1, "the length of a timed round")
	flags.Float64Var(&s.scale, "scale", 1, "multiply sizes and populations; targets are judged only at 1")
	flags.Float64Var(&s.soak, "soak", 600, "the length of the soak, in seconds")
	all := flags.Bool("all", false, "include the long rows")
	list := flags.Bool("list", false, "list the rows")
	_ = flags.Parse(args) // It exits on an error.
	if *list {
		for _, r := range rows {
			fmt.Fprintf(out, "%-14s %s%s\n", r.name, r.about, map[bool]string{true: " (long)"}[r.long])
		}
		return nil
	}
	if s.rounds < 1 || !(s.seconds > 0 && s.scale > 0 && s.soak > 0) {
		return errors.New("-rounds, -seconds, -scale and -soak must be above zero")
	}
	chosen, err := choose(flags.Args(), *all)
	if err != nil {
		return err
	}
	if isolated() {
		return s.measure(ctx, chosen[0])
	}
	if s.dir, err = scratch(s.dir); err != nil {
		return err
	}
	defer os.RemoveAll(s.dir)
	if s.gw, err = gwBinary(ctx, s.gw, s.dir); err != nil {
		return err
	}
	if err := s.printHeading(); err != nil {
		return err
	}
	var failures error
	for _, r := range chosen {
		if ctx.Err() == nil {
			failures = errors.Join(failures, s.measure(ctx, r))
		}
	}
	return errors.Join(failures, ctx.Err())
}

func choose(names []string, all bool) (chosen []row, err error) {
	if len(names) == 0 {
		return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.long && !all }), nil
	}
	for _, name := range names {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no row %q; -list names them, and flags go before them", name)
		}
		chosen = append(chosen, rows[i])
	}
	return chosen, nil
}

// scratch makes a folder on a disk. In memory a sync is free, and gw would look better than it is.
func scratch(parent string) (string, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(parent, &fs); err != nil {
		return "", fmt.Errorf("cannot use %s: %w; name another folder with -dir", parent, err)
	}
	if kind := uint32(fs.Type); kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC {
		return "", fmt.Errorf("%s is in memory, where a sync costs nothing; name a folder on a disk with -dir", parent)
	}
	return os.MkdirTemp(parent, "gwbench")
}

func gwBinary(ctx context.Context, given, dir string) (string, error) {
	if given != "" {
		return filepath.Abs(given)
	}
	path := filepath.Join(dir, "gw")
	build := exec.CommandContext(ctx, "go", "build", "-o", path, "gw/cmd/gw")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building gw: %w; run in a checkout, or name a binary with -gw\n%s", err, output)
	}
	return path, nil
}

func (s settings) scaled(n int) int { return max(1, int(float64(n)*s.scale)) }

func (s settings) roundLength() time.Duration { return time.Duration(s.seconds * float64(time.Second)) }
