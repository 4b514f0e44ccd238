package sshchannel

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"gw/channels"
	"gw/channels/textfile"
)

// trust is what one host may identify itself with.
type trust struct {
	keys, authorities, revoked []ssh.PublicKey
}

func loadTrust(c *Config) (*trust, error) {
	var t trust
	var err error
	t.keys, err = c.HostKey.parse()
	if err != nil {
		return nil, &channels.KeyError{Key: "host_key", Err: err}
	}
	t.authorities, err = c.HostCA.parse()
	if err != nil {
		return nil, &channels.KeyError{Key: "host_ca", Err: err}
	}
	if c.KnownHosts != "" {
		if err := t.addKnownHosts(c.KnownHosts, c.Address); err != nil {
			return nil, &channels.KeyError{Key: "known_hosts", Err: err}
		}
	}
	if len(t.keys)+len(t.authorities) == 0 {
		return nil, &channels.KeyError{Key: "host_key", Err: errors.New("the host must be identified by host_key, host_ca or known_hosts; `ssh-keyscan HOST` prints its keys")}
	}
	return &t, nil
}

func (l KeyList) parse() ([]ssh.PublicKey, error) {
	var keys []ssh.PublicKey
	for _, text := range l {
		for line := range bytes.Lines(textfile.Tidy([]byte(text))) {
			if line[0] == '\n' || line[0] == '#' {
				continue
			}
			// The host's name in a line from ssh-keyscan is skipped as if it were an option.
			key, _, _, _, err := ssh.ParseAuthorizedKey(line)
			if err != nil {
				return nil, errors.New(`write a whole public key, such as "ssh-ed25519 AAAA…", not a fingerprint or a file's name`)
			}
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// algorithms asks first for the kinds of key that can be checked. The others follow, so that a
// mismatch can say what the host has.
func (t *trust) algorithms() []string {
	rank := func(algorithm string) int {
		certified := strings.Contains(algorithm, "-cert-")
		pinned := slices.ContainsFunc(t.keys, func(key ssh.PublicKey) bool {
			return key.Type() == algorithm || key.Type() == ssh.KeyAlgoRSA && !certified && strings.HasPrefix(algorithm, "rsa-")
		})
		switch {
		case certified && len(t.authorities) > 0:
			return 0
		case pinned:
			return 1
		case !certified:
			return 2
		}
		return 3
	}
	all := ssh.SupportedAlgorithms().HostKeys
	slices.SortStableFunc(all, func(a, b string) int { return rank(a) - rank(b) })
	return all
}

// hostKeyError is a host that did not prove to be the configured one.
type hostKeyError struct{ error }

func (t *trust) check(address string, shown ssh.PublicKey) error {
	key, detail := plainKey(shown), ""
	certificate, certified := shown.(*ssh.Certificate)
	if holds(t.revoked, key) || certified && holds(t.revoked, certificate.SignatureKey) {
		return hostKeyError{fmt.Errorf("%s showed the host key %s, which known_hosts revokes; give the host a new key", address, describe(key))}
	}
	if holds(t.keys, key) {
		return nil
	}
	if certified {
		checker := ssh.CertChecker{IsHostAuthority: func(key ssh.PublicKey, _ string) bool { return holds(t.authorities, key) }}
		err := checker.CheckHostKey(address, nil, certificate)
		if err == nil {
			return nil
		}
		detail = fmt.Sprintf(" in a certificate from %s (%v)", describe(certificate.SignatureKey), err)
	}
	var expected []string
	for _, key := range t.keys {
		expected = append(expected, describe(key))
	}
	for _, key := range t.authorities {
		expected = append(expected, "a certificate from "+describe(key))
	}
	return hostKeyError{fmt.Errorf("%s showed the host key %s%s, but gw expected %s; if the host's owner confirms the change, update host_key, host_ca or known_hosts in gw.toml",
		address, describe(key), detail, strings.Join(expected, " or "))}
}

func plainKey(key ssh.PublicKey) ssh.PublicKey {
	if certificate, ok := key.(*ssh.Certificate); ok {
		return certificate.Key
	}
	return key
}

func holds(keys []ssh.PublicKey, key ssh.PublicKey) bool {
	return slices.ContainsFunc(keys, func(k ssh.PublicKey) bool { return bytes.Equal(k.Marshal(), key.Marshal()) })
}

func describe(key ssh.PublicKey) string { return key.Type() + " " + ssh.FingerprintSHA256(key) }
