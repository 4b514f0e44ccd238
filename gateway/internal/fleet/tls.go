package fleet

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"gw/channels/textfile"
	"gw/gateway/config"
)

func tlsConfig(settings *config.Fleet) (*tls.Config, error) {
	secure := new(tls.Config)
	if settings.CAFile != "" {
		roots, err := textfile.Read(settings.CAFile)
		secure.RootCAs = x509.NewCertPool()
		if !secure.RootCAs.AppendCertsFromPEM(roots) {
			return nil, cmp.Or(err, fmt.Errorf("fleet.ca_file: %s holds no certificate; save it as PEM", settings.CAFile))
		}
	}
	if settings.CertFile == "" {
		return secure, nil
	}
	// Read for each connection, so that a renewed certificate needs no restart.
	secure.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		chain, chainErr := textfile.Read(settings.CertFile)
		key, keyErr := textfile.Read(settings.KeyFile)
		pair, err := tls.X509KeyPair(chain, key)
		if err := cmp.Or(chainErr, keyErr, err); err != nil {
			return nil, fmt.Errorf("fleet.cert_file and key_file must be a certificate and its key, in PEM with no passphrase: %w", err)
		}
		return &pair, nil
	}
	_, err := secure.GetClientCertificate(nil)
	return secure, err
}
