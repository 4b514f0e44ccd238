// Package localca is the certificate authority that the proxy ends TLS with. Only runs are told to trust it.
package localca

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"gw/channels/textfile"
)

const (
	caLifetime   = 20 * 365 * 24 * time.Hour
	leafLifetime = 7 * 24 * time.Hour
	// backdate lets a container whose clock is behind accept a fresh certificate.
	backdate = 24 * time.Hour
	// maxLeaves bounds the cache, since callers choose the names.
	maxLeaves = 1024
)

// CA signs a certificate for any host.
type CA struct {
	root    tls.Certificate
	leafKey *ecdsa.PrivateKey

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

// Open reads the CA's certificate and key from one file, which it creates if it is missing. It renews a
// certificate that is past half its life, or that a wrong clock dated in the future.
func Open(path string) (ca *CA, err error) {
	ca = &CA{leaves: map[string]*tls.Certificate{}}
	switch ca.root, err = tls.LoadX509KeyPair(path, path); {
	case errors.Is(err, os.ErrNotExist):
		// Clients find an issuer by name, so two homes must not share one.
		ca.root, err = issueRoot(path, pkix.Name{CommonName: "gw proxy " + rand.Text()[:8]}, newKey())
	case err != nil:
		return nil, fmt.Errorf("the proxy's CA in %s cannot be read (%w); delete it, and gw makes a new one", path, err)
	case !isFresh(ca.root.Leaf):
		// With the same name and key, runs that trust the earlier certificate carry on.
		ca.root, err = issueRoot(path, ca.root.Leaf.Subject, ca.root.PrivateKey.(crypto.Signer))
	}
	ca.leafKey = newKey()
	return ca, err
}

func isFresh(certificate *x509.Certificate) bool {
	age := time.Since(certificate.NotBefore)
	return age >= 0 && age < time.Until(certificate.NotAfter)
}

func newKey() *ecdsa.PrivateKey {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader) // The system's random source never fails.
	return key
}

func issueRoot(path string, name pkix.Name, key crypto.Signer) (tls.Certificate, error) {
	template := &x509.Certificate{
		Subject: name, NotBefore: time.Now().Add(-backdate), NotAfter: time.Now().Add(caLifetime),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(err, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	both := append(encode("CERTIFICATE", certificate), encode("PRIVATE KEY", private)...)
	if err := renameio.WriteFile(path, both, 0o600, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(both, both)
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// PEM is the CA's certificate, without its key.
func (ca *CA) PEM() []byte { return encode("CERTIFICATE", ca.root.Certificate[0]) }

// Bundle is PEM followed by the system's roots, for clients whose setting replaces those.
func (ca *CA) Bundle() []byte {
	texts := [][]byte{ca.PEM()}
	for _, path := range append([]string{os.Getenv("SSL_CERT_FILE")}, SystemBundles...) {
		text, _ := textfile.Read(path) // A system has only some of them.
		texts = append(texts, text)
	}
	return Join(texts...)
}

// Certificate is for a host's name or address.
func (ca *CA) Certificate(host string) (*tls.Certificate, error) {
	ca.mu.Lock()
	defer ca.mu.Unlock()
	if leaf := ca.leaves[host]; leaf != nil && isFresh(leaf.Leaf) {
		return leaf, nil
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"gw proxy"}},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(leafLifetime), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if address := net.ParseIP(host); address != nil {
		template.IPAddresses = []net.IP{address}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.root.Leaf, ca.leafKey.Public(), ca.root.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: ca.leafKey}
	leaf.Leaf, err = x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	if len(ca.leaves) >= maxLeaves {
		clear(ca.leaves)
	}
	ca.leaves[host] = leaf
	return leaf, nil
}
