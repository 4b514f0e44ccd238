package launch

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gw/gateway/home"
)

func TestSystemdAcceptsTheUnit(t *testing.T) {
	if _, err := exec.LookPath("systemd-analyze"); err != nil && os.Getenv("CI") == "" {
		t.Skip("systemd-analyze is not installed")
	}
	dir := t.TempDir()
	program, unit := filepath.Join(dir, "100% my $gw"), filepath.Join(dir, "gw.service")
	text := unitText(program, `/srv/a "b" %h`, "/bin:/Program Files")
	if want := `Environment="GW_HOME=/srv/a \"b\" %%h" "PATH=/bin:/Program Files"`; !strings.Contains(text, want) {
		t.Errorf("no %s in\n%s", want, text)
	}
	for path, content := range map[string]string{program: "#!/bin/sh\n", unit: text} {
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Chmod(program, 0o755); err != nil {
		t.Fatal(err)
	}
	verify := exec.Command("systemd-analyze", "--user", "verify", unit)
	verify.Env = []string{"HOME=" + dir, "XDG_RUNTIME_DIR=" + dir}
	// It only warns of an unknown key, and names the unit when it does.
	if output, err := verify.CombinedOutput(); err != nil || strings.Contains(string(output), "gw.service") {
		t.Errorf("%v: %s", err, output)
	}
}

func TestEachHomeHasItsOwnUnit(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	for dir, want := range map[home.Dir]bool{"/home/me/.local/state/gw": true, "/srv/gw": false} {
		if name := unitName(dir); (name == "gw.service") != want || name == unitName("/srv/other") {
			t.Errorf("%s has the unit %s", dir, name)
		}
	}
}
