package launch

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"gw/gateway/home"
)

// packagedUnit is the user unit as packages install it.
//
//go:embed gw.service
var packagedUnit string

const unitMark = "# Written by `gw init`, which may write it again. Make changes with `systemctl --user edit`.\n"

func startUnit(ctx context.Context, program string, dir home.Dir) (name string, err error) {
	configDir, err := os.UserConfigDir()
	if err != nil {
		return "", err
	}
	name = unitName(dir)
	path := filepath.Join(configDir, "systemd", "user", name)
	if present, err := os.ReadFile(path); err != nil || bytes.HasPrefix(present, []byte(unitMark)) {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return "", err
		}
		if err := os.WriteFile(path, []byte(unitText(program, dir, os.Getenv("PATH"))), 0o644); err != nil {
			return "", err
		}
	}
	// This fails for a unit that has never been loaded, and otherwise lifts the limit on restarts.
	_ = systemctl(ctx, "reset-failed", name)
	if err := systemctl(ctx, "enable", "--now", name); err != nil {
		return "", fmt.Errorf("%w; see `journalctl --user -u %s`, or do without systemd: gw init --detach", err, name)
	}
	return name, nil
}

// unitName is gw.service for the usual home. Any other gets a unit of its own.
func unitName(dir home.Dir) string {
	if user, _ := os.UserHomeDir(); string(dir) == filepath.Join(user, ".local", "state", "gw") {
		return "gw.service"
	}
	sum := sha256.Sum256([]byte(dir))
	return fmt.Sprintf("gw-%x.service", sum[:4])
}

// unitText is the packaged unit for this program and home. It carries the user's PATH, where the
// programs that fetch secrets are.
func unitText(program string, dir home.Dir, path string) string {
	quote := func(text string) string { return strings.ReplaceAll(strconv.Quote(text), "%", "%%") }
	start := fmt.Sprintf("ExecStart=%s serve\nEnvironment=%s %s", quote(program), quote("GW_HOME="+string(dir)), quote("PATH="+path))
	return unitMark + strings.Replace(packagedUnit, "ExecStart=gw serve", start, 1)
}

func systemctl(ctx context.Context, args ...string) error {
	output, err := exec.CommandContext(ctx, "systemctl", append([]string{"--user"}, args...)...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("systemctl --user %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(output))
	}
	return nil
}
