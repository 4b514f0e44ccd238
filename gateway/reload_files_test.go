package gateway_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/ssh"

	"gw/channels/sshchannel/sshtest"
	"gw/gateway/gwtest"
	gwv1 "gw/proto/gw/v1"
)

// replaceAndReload changes a file that gw.toml names, and leaves gw.toml as it is.
func replaceAndReload(t *testing.T, gw *gwtest.Gateway, path string, content []byte) {
	t.Helper()
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := gw.Admin.Reload(t.Context(), &gwv1.ReloadRequest{}); err != nil {
		t.Fatal(err)
	}
}

func TestAReloadStopsTrustingAReplacedCA(t *testing.T) {
	var requests atomic.Int32
	upstream := gwtest.NewUpstream(t, true, func(http.ResponseWriter, *http.Request) { requests.Add(1) })
	gw := gwtest.Start(t, gwtest.Options{
		Config:  upstream.Service("api", "token") + "[profile.default]\nallow = [\"api\"]\n",
		Secrets: map[string]string{"token": "a-token-for-the-api"},
	})
	run := gw.NewRun(nil)
	request := &gwv1.ExecuteRequest{Action: &gwv1.Action{Kind: &gwv1.Action_Http{Http: &gwv1.HttpRequest{Service: "api", Method: "GET", Path: "/"}}}}
	if _, err := run.Execute(t.Context(), request); err != nil {
		t.Fatal(err)
	}

	public, private, _ := ed25519.GenerateKey(nil)
	otherCA, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		t.Fatal(err)
	}
	replaceAndReload(t, gw, upstream.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: otherCA}))
	if _, err := run.Execute(t.Context(), request); err == nil || !strings.Contains(err.Error(), "not trusted") || requests.Load() != 1 {
		t.Errorf("got %v after %d requests", err, requests.Load())
	}
}

func TestAReloadDropsConnectionsToAHostWhoseKeyIsRevoked(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(nil)
	userKey, _ := ssh.NewPublicKey(public)
	block, _ := ssh.MarshalPrivateKey(private, "")
	host, err := sshtest.Start(userKey)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(host.Close)
	knownHosts, trusting := filepath.Join(t.TempDir(), "known_hosts"), "* "+host.HostKey+"\n"
	if err := os.WriteFile(knownHosts, []byte(trusting), 0o600); err != nil {
		t.Fatal(err)
	}
	gw := gwtest.Start(t, gwtest.Options{
		Config: fmt.Sprintf("[ssh.build]\naddress = %q\nuser = %q\nsecret = \"key\"\nknown_hosts = %q\nshell = false\n[profile.default]\nallow = [\"build\"]\n",
			host.Address, host.User, knownHosts),
		Secrets: map[string]string{"key": string(pem.EncodeToMemory(block))},
	})
	run := gw.NewRun(nil)
	request := &gwv1.ExecuteRequest{Action: &gwv1.Action{Kind: &gwv1.Action_Ssh{Ssh: &gwv1.SshCommand{Service: "build", Command: "true"}}}}
	if _, err := run.Execute(t.Context(), request); err != nil {
		t.Fatal(err)
	}
	replaceAndReload(t, gw, knownHosts, []byte(trusting+"@revoked "+trusting))
	if _, err := run.Execute(t.Context(), request); err == nil || !strings.Contains(err.Error(), "revokes") {
		t.Errorf("got %v", err)
	}
}
