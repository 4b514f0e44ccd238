package gateway

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gw/gateway/config"
)

func TestAReloadDoesNotPassOverAReplacedFleetCA(t *testing.T) {
	dir := t.TempDir()
	trusting := func(roots string) *config.Config {
		if err := os.WriteFile(filepath.Join(dir, "etcd-ca.pem"), []byte(roots), 0o600); err != nil {
			t.Fatal(err)
		}
		settings, err := config.Parse(filepath.Join(dir, "gw.toml"), []byte("[fleet]\nendpoints = ['https://etcd:2379']\nnode = 'a'\nca_file = 'etcd-ca.pem'\n"))
		if err != nil {
			t.Fatal(err)
		}
		return settings
	}
	first := trusting("first")
	if key := needsRestart(first, trusting("first")); key != "" {
		t.Errorf("a file that was written again as it was changes %s", key)
	}
	if key := needsRestart(first, trusting("second")); !strings.Contains(key, "fleet.ca_file") {
		t.Errorf("a replaced file changes %q", key)
	}
}
