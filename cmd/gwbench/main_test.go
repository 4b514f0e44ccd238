package main

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	if os.Getenv(roleVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// tiny is the smallest benchmark. Nothing is timed, so its folder need not be on a disk.
func tiny(t *testing.T) settings {
	dir, err := os.MkdirTemp("", "gwbench") //nolint:usetesting // t.TempDir is too long for ssh's control socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	gw, err := gwBinary(t.Context(), "", dir)
	if err != nil {
		t.Fatal(err)
	}
	return settings{gw: gw, dir: dir, rounds: 1, seconds: 0.005, scale: 0.002, soak: 0.01}
}

func TestRows(t *testing.T) {
	base := tiny(t)
	measure := func(t *testing.T, r row) (string, error) {
		var table bytes.Buffer
		s := base
		s.out = &table
		err := s.measure(t.Context(), r)
		return table.String(), err
	}
	for _, r := range rows {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			table, err := measure(t, r)
			switch {
			case err != nil:
				t.Fatal(err)
			case strings.Contains(table, errSkipped.Error()) && os.Getenv("CI") == "":
				t.Skip(table)
			case !strings.HasPrefix(table, "| `"+r.name+"` |"), strings.Contains(table, errSkipped.Error()):
				t.Fatalf("no figures:\n%s", table)
			}
		})
	}
	for want, cheat := range map[string]func(*api, *runner){
		"the status is 404":            func(_ *api, r *runner) { check(r.unary()(exchange{path: "/missing"})) },
		"the reply's size is 1024":     func(a *api, r *runner) { check(r.proxy(a)(exchange{path: "/small", reply: 1})) },
		"count of actions is 0, not 1": func(_ *api, r *runner) { r.daemon.admitted.Add(1) },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			table, err := measure(t, row{run: func(b *bench) {
				a, d := b.newGateway(false)
				cheat(a, d.newRun())
			}})
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(table, "failed") {
				t.Fatalf("got %v and %q", err, table)
			}
		})
	}
}

func TestAMissingBinaryFailsItsRow(t *testing.T) {
	s := settings{gw: "/missing/gw", dir: t.TempDir(), out: io.Discard}
	if err := s.measure(t.Context(), row{run: func(b *bench) { b.newDaemon("", "").start() }}); !errors.Is(err, os.ErrNotExist) {
		t.Fatal(err)
	}
}

func TestAFolderInMemoryIsRefused(t *testing.T) {
	dir, err := scratch("/dev/shm")
	if errors.Is(err, os.ErrNotExist) {
		t.Skip(err)
	}
	if err == nil || !strings.Contains(err.Error(), "in memory") {
		t.Fatalf("got %q and %v", dir, err)
	}
}

func TestTargetsJudgeTheMedianRatio(t *testing.T) {
	for goal, want := range map[target]string{
		atLeast(0.5): "| ≥ 0.5 | yes |",
		atLeast(0.6): "| ≥ 0.6 | **no** |",
		atMost(0.5):  "| ≤ 0.5 | yes |",
		atMost(0.4):  "| ≤ 0.4 | **no** |",
	} {
		var table strings.Builder
		b := &bench{settings: settings{scale: 1, out: &table}}
		b.report(line{unit: perSecond, gw: series{10, 100, 90}, baseline: series{100, 200, 100}, target: goal})
		if want = "| 90/s (10–100) | 100/s (100–200) | 0.5 (0.1–0.9) " + want; !strings.Contains(table.String(), want) {
			t.Errorf("got %q, want %q in it", &table, want)
		}
	}
}
