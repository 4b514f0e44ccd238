package httpchannel

import (
	"bytes"
	"crypto"
	"crypto/rsa"
	"errors"
	"fmt"

	"golang.org/x/net/http/httpguts"

	"gw/channels/keyfile"
)

// CheckSecret refuses a value that the service could not use as the secret called name. It accepts
// any value for a name that the service does not use. Its errors never quote the value.
//
// A client key is not compared with client_cert, because the two may be replaced in either order.
func (c *Config) CheckSecret(name string, value []byte) error {
	for _, use := range []struct {
		secret string
		check  func(name string, value []byte) error
	}{
		{c.Secret, c.checkCredential},
		{c.RefreshTokenSecret, checkOneLine},
		{c.SessionTokenSecret, checkOneLine},
		{c.ClientKeySecret, checkKey},
		{c.ProxySecret, checkProxyLogin},
	} {
		if use.secret != name {
			continue
		}
		if err := use.check(name, value); err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) checkCredential(name string, value []byte) error {
	switch {
	case c.Auth == GitHubApp:
		_, err := parseAppKey(name, value)
		return err
	case c.Auth == Basic && c.Username == "" && !bytes.Contains(value, []byte(":")):
		return fmt.Errorf("the service has no username, so the secret %q must be USER:PASSWORD; set one or the other", name)
	case c.Auth == Basic, c.Auth == Query: // These are encoded, and some passwords are whole JSON files.
		return nil
	case c.Auth == Bearer && bytes.HasPrefix(value, []byte("Bearer ")):
		return fmt.Errorf("the secret %q begins with the word Bearer, which gw adds itself; store the token alone", name)
	}
	return checkOneLine(name, value)
}

func checkOneLine(name string, value []byte) error {
	if !httpguts.ValidHeaderFieldValue(string(value)) {
		return fmt.Errorf("the secret %q holds a line break or another control character; store the token alone, not the file that it came in", name)
	}
	return nil
}

func checkProxyLogin(name string, value []byte) error {
	if !bytes.Contains(value, []byte(":")) {
		return fmt.Errorf("the secret %q is a proxy's login, so it must be USER:PASSWORD", name)
	}
	return nil
}

func checkKey(name string, value []byte) error {
	_, err := parseKey(name, value)
	return err
}

func parseKey(name string, value []byte) (crypto.Signer, error) {
	key, err := keyfile.Parse(name, value, nil)
	if errors.Is(err, keyfile.ErrEncrypted) {
		return nil, fmt.Errorf("the secret %q holds a key with a passphrase; store it without one, with `openssl pkey -in FILE | gw secrets set %[1]s`", name)
	}
	return key, err
}

func parseAppKey(name string, value []byte) (*rsa.PrivateKey, error) {
	key, err := parseKey(name, value)
	if err != nil {
		return nil, fmt.Errorf("%w; a GitHub App needs the RSA private key from its settings page", err)
	}
	appKey, ok := key.(*rsa.PrivateKey)
	if !ok {
		return nil, fmt.Errorf("the secret %q is not an RSA private key; set it to the .pem file from the app's settings page", name)
	}
	return appKey, nil
}
