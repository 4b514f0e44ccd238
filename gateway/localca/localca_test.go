package localca

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func open(t *testing.T, path string) *CA {
	t.Helper()
	ca, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	return ca
}

func wantTrusted(t *testing.T, ca *CA, root []byte, host string) {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(root)
	leaf, err := ca.Certificate(host)
	if err == nil {
		_, err = leaf.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host})
	}
	if err != nil {
		t.Errorf("%s in %d: %v", host, time.Now().Year(), err)
	}
}

func TestCertificatesAreRenewed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ca.pem")
	synctest.Test(t, func(t *testing.T) {
		ca := open(t, path)
		first := ca.PEM()
		for range 3 {
			wantTrusted(t, ca, first, "example.com")
			wantTrusted(t, ca, first, "192.0.2.1")
			time.Sleep(leafLifetime)
		}
		if !bytes.Equal(open(t, path).PEM(), first) {
			t.Error("a fresh certificate was replaced")
		}
		time.Sleep(caLifetime / 2)
		wantTrusted(t, open(t, path), first, "example.com")
		time.Sleep(2 * caLifetime)
		wantTrusted(t, open(t, path), open(t, path).PEM(), "example.com")
	})
	// Each bubble's clock starts at the same time, so this one finds a certificate from the future.
	synctest.Test(t, func(t *testing.T) { wantTrusted(t, open(t, path), open(t, path).PEM(), "example.com") })
}

func TestNoKeyIsPublished(t *testing.T) {
	path, other := filepath.Join(t.TempDir(), "ca.pem"), filepath.Join(t.TempDir(), "roots.pem")
	ca, system := open(t, path), open(t, other)
	t.Setenv("SSL_CERT_FILE", other)
	if got := string(ca.Bundle()); !strings.HasPrefix(got, string(ca.PEM())+string(system.PEM())) || strings.Contains(got, "PRIVATE KEY") {
		t.Errorf("the bundle is\n%s", got)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key's file: %v, %v", info, err)
	}
}
