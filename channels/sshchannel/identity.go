package sshchannel

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"golang.org/x/crypto/ssh"

	"gw/channels/keyfile"
	"gw/channels/textfile"
)

// CheckSecret refuses a value that the service, or one of its jump hosts, could not use as the secret
// called name. It accepts any value for a name that they do not use. Its errors never quote the value.
//
// A key is not tried with its passphrase, because the two may be stored in either order.
func (c *Config) CheckSecret(name string, value []byte) error {
	for _, hop := range c.hops() {
		if hop.Secret != name {
			continue
		}
		_, err := hop.parsePrivateKey(value, nil)
		if err != nil && !errors.Is(err, keyfile.ErrEncrypted) {
			return err
		}
	}
	return nil
}

// parsePrivateKey returns keyfile.ErrEncrypted only if c names a passphrase and none is given.
func (c *Config) parsePrivateKey(value, passphrase []byte) (ssh.Signer, error) {
	key, err := keyfile.Parse(c.Secret, value, bytes.TrimRight(passphrase, "\r\n"))
	switch {
	case errors.Is(err, keyfile.ErrEncrypted) && c.PassphraseSecret == "":
		return nil, fmt.Errorf("the secret %q holds a key with a passphrase; add passphrase_secret = \"%[1]s-passphrase\" to its service, run `gw reload`, and store both", c.Secret)
	case errors.Is(err, keyfile.ErrPassphrase):
		return nil, fmt.Errorf("the secret %q is not the passphrase of the key in %q; set it again with `gw secrets set %[1]s`", c.PassphraseSecret, c.Secret)
	case err != nil:
		return nil, err
	}
	signer, err := ssh.NewSignerFromKey(key)
	if err != nil {
		return nil, fmt.Errorf("the secret %q holds a key that SSH cannot use (%w); make another with `gw secrets keygen`", c.Secret, err)
	}
	return signer, nil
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
