package sshchannel

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"golang.org/x/crypto/ssh"

	"gw/channels"
	"gw/channels/textfile"
)

// parsePrivateKey never passes the parser's error on, as that can quote the key.
func parsePrivateKey(c *Config, secrets channels.Secrets) (ssh.Signer, error) {
	pem := textfile.Tidy(secrets[c.Secret])
	signer, err := ssh.ParsePrivateKey(pem)
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		if c.PassphraseSecret == "" {
			return nil, fmt.Errorf("the key in secret %q has a passphrase; store that as a secret too, and name it in passphrase_secret", c.Secret)
		}
		signer, err = ssh.ParsePrivateKeyWithPassphrase(pem, bytes.TrimRight(secrets[c.PassphraseSecret], "\r\n"))
		if errors.Is(err, x509.IncorrectPasswordError) {
			return nil, fmt.Errorf("secret %q is not the passphrase of the key in %q; set it again with `gw secrets set %[1]s`", c.PassphraseSecret, c.Secret)
		}
	}
	if err == nil {
		return signer, nil
	}
	if _, _, _, _, err := ssh.ParseAuthorizedKey(pem); err == nil {
		return nil, fmt.Errorf("secret %q holds a public key; store the private one, the file without .pub, with `gw secrets set %[1]s < FILE`", c.Secret)
	}
	return nil, fmt.Errorf("secret %q is not an ed25519, ECDSA or RSA private key in OpenSSH or PEM form; store one with `gw secrets set %[1]s < FILE`", c.Secret)
}

func readCertificate(file string) (*ssh.Certificate, error) {
	text, err := textfile.Read(file)
	if err != nil {
		return nil, fmt.Errorf("%w; name the -cert.pub file that `ssh-keygen -s` wrote", err)
	}
	key, _, _, _, _ := ssh.ParseAuthorizedKey(text)
	certificate, ok := key.(*ssh.Certificate)
	if !ok || certificate.CertType != ssh.UserCert {
		return nil, fmt.Errorf("%s is not a user certificate; name the -cert.pub file that `ssh-keygen -s` wrote", file)
	}
	return certificate, nil
}

// hop is one host on the way to the service, or the service itself.
type hop struct {
	config *Config
	key    ssh.Signer
}

// signer reads the certificate for each new connection, so that a renewed one needs no reload.
func (h hop) signer() (ssh.Signer, error) {
	file := h.config.Certificate
	if file == "" {
		return h.key, nil
	}
	certificate, err := readCertificate(file)
	if err != nil {
		return nil, err
	}
	if end := certificate.ValidBefore; end <= uint64(time.Now().Unix()) {
		return nil, fmt.Errorf("the certificate %s expired at %s; renew it", file, time.Unix(int64(end), 0).UTC().Format(time.RFC3339))
	}
	signer, err := ssh.NewCertSigner(certificate, h.key)
	if err != nil {
		return nil, fmt.Errorf("the certificate %s is for another key than the one in secret %q; have that key signed", file, h.config.Secret)
	}
	return signer, nil
}
