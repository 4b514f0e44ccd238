package fleet_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gw/gateway/config"
	"gw/gateway/fleettest"
	"gw/gateway/internal/fleet"
	gwv1 "gw/proto/gw/v1"
)

func init() { scenarios["TLS with client certificates"] = mutualTLS }

// selfSigned writes a certificate that is its own authority, and its key.
func (w *world) selfSigned(name string) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	w.must(err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	w.must(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	w.must(err)
	dir := w.TempDir()
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	w.must(os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	w.must(os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
	return certFile, keyFile
}

func mutualTLS(w *world) {
	server, serverKey := w.selfSigned("etcd")
	client, clientKey := w.selfSigned("gw")
	secure := fleettest.New(w, 1, "https", "--cert-file", server, "--key-file", serverKey, "--client-cert-auth", "--trusted-ca-file", client)
	link := fleettest.NewRelay(w, secure.Members[0].Address)
	start := func(name, ca, identity string) *node {
		return w.start(fmt.Sprintf("[fleet]\nnode = %q\nendpoints = ['https://%s']\nca_file = %q\n%s", name, link.Address, ca, identity))
	}
	// As an editor on Windows would save them.
	windows := func(path string) string {
		text, err := os.ReadFile(path)
		w.must(err)
		w.must(os.WriteFile(path+".txt", []byte("\uFEFF"+strings.ReplaceAll(string(text), "\n", "\r\n")), 0o600))
		return path + ".txt"
	}
	server, client, clientKey = windows(server), windows(client), windows(clientKey)
	identity := fmt.Sprintf("cert_file = %q\nkey_file = %q\n", client, clientKey)
	a := start("a", server, identity)
	a.awaitLease()
	created, err := a.Admin.CreateRun(w.Context(), &gwv1.CreateRunRequest{})
	w.must(err)
	if !slices.Contains(created.GetHide(), clientKey) {
		w.Errorf("a confined run could read the key to etcd: %q", created.GetHide())
	}
	run := a.NewRun(nil)
	a.answers(run, allowed)

	for want, settings := range map[string]*config.Fleet{
		"holds no certificate":      {CAFile: clientKey},
		"a certificate and its key": {CertFile: client, KeyFile: serverKey},
	} {
		settings.Endpoints = []string{"https://" + link.Address}
		if _, err := fleet.Checkpoints(w.Context(), settings); err == nil || !strings.Contains(err.Error(), want) {
			w.Errorf("got %v, want %q", err, want)
		}
	}
	start("anonymous", server, "").answers(run, unreachable)
	doubter := start("doubter", client, identity)
	w.eventually("the cause is named", func() bool { return strings.Contains(doubter.problems(), "unknown authority") })
	doubter.answers(run, unreachable)
}
