package sandbox

import (
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestPlanView(t *testing.T) {
	root := filepath.Join(resolve(t.TempDir()), "odd [name]")
	in := func(name string) string { return filepath.Join(root, name) }
	for _, dir := range []string{"runtime/sockets/admin", "runtime/bus", "keys/a.pub", "keys/a"} {
		if err := os.MkdirAll(in(dir), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	defaults := usual{Hide: []string{in("runtime"), in("keys"), in("missing"), os.DevNull, "/tmp"}, Keep: []string{in("keys/*.pub")}}
	v, err := planView(Paths{Hide: []string{in("runtime/sockets/admin")}, Reach: in("runtime/sockets")}, defaults)
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]treatment{
		in("runtime/bus"): covered, in("runtime/sockets/gw.sock"): readOnly, in("runtime/sockets/admin/x"): covered,
		in("keys/a"): covered, in("keys/a.pub"): readOnly, in("keys2"): visible, in("missing"): visible, os.DevNull: visible,
	} {
		if got := v.at(path); got != want {
			t.Errorf("%s: treatment %d, want %d", path, got, want)
		}
	}

	for fix, paths := range map[string]Paths{
		"socket_dir":       {Reach: in("runtime")},
		"name the folders": {Hide: []string{"/"}},
	} {
		if _, err := planView(paths, defaults); err == nil || !strings.Contains(err.Error(), fix) {
			t.Errorf("%+v: %v", paths, err)
		}
	}
}

func TestTheAccountsHomeCountsWhateverHOMESays(t *testing.T) {
	account, err := user.Current()
	if err != nil {
		t.Skip("this user has no account:", err)
	}
	t.Setenv("HOME", "/elsewhere")
	want := []string{"/elsewhere/.ssh", filepath.Join(account.HomeDir, ".ssh")}
	if got := expandHome([]string{"~/.ssh"}); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
