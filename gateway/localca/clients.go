package localca

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"os"

	"gw/channels/textfile"
)

// SystemBundles are the places where distributions keep their roots. crypto/x509 looks there too, but does
// not hand out what it finds.
var SystemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// BundleVariables name a file that a client takes in place of the system's roots.
var BundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "DENO_CERT",
	"npm_config_cafile", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

const (
	// ExtraVariable names a file that Node adds to its own roots.
	ExtraVariable = "NODE_EXTRA_CA_CERTS"
	// WgetrcVariable names the file that wget reads in place of SystemWgetrc, and before the user's own.
	// Built with GnuTLS, wget has no variable for certificates.
	WgetrcVariable = "SYSTEM_WGETRC"
	SystemWgetrc   = "/etc/wgetrc"
)

// Files are the paths of what makes clients trust a CA.
type Files struct {
	// Bundle holds the CA and the system's roots, and Extra the CA without those.
	Bundle, Extra string
	Wgetrc        string
}

// Env is the variables that name the files.
func (f Files) Env() map[string]string {
	env := map[string]string{ExtraVariable: f.Extra, WgetrcVariable: f.Wgetrc}
	for _, name := range BundleVariables {
		env[name] = f.Bundle
	}
	return env
}

// Wgetrc is wget's settings from the file at base, and a line that adds the certificates at caPath to its roots.
// The result is public, so a base that is not public is left out.
func Wgetrc(base, caPath string) []byte {
	var settings []byte
	if info, err := os.Stat(base); err == nil && info.Mode()&0o004 != 0 {
		settings, _ = textfile.Read(base)
	}
	return fmt.Appendf(settings, "\nca_certificate = %s\n", caPath)
}

// Join returns each certificate of some PEM texts once. It leaves out all else: a file may also hold a key.
func Join(texts ...[]byte) []byte {
	var joined bytes.Buffer
	seen := map[string]bool{}
	for _, text := range texts {
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
				seen[string(block.Bytes)] = true
				joined.Write(pem.EncodeToMemory(block))
			}
		}
	}
	return joined.Bytes()
}
