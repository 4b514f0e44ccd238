package sshchannel

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"testing"

	"golang.org/x/crypto/ssh"

	"gw/channels"
	"gw/channels/redact"
	"gw/channels/sshchannel/sshtest"
)

func TestKeysWithAPassphrase(t *testing.T) {
	for _, private := range []crypto.PrivateKey{must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), must(rsa.GenerateKey(rand.Reader, 2048))} {
		h := startHost(t, func(string, ssh.PublicKey) (*sshtest.Server, error) {
			return sshtest.Start(pairOf(private).PublicKey())
		})
		c := h.config()
		withoutShell(c)
		secrets := channels.Secrets{"key": pem.EncodeToMemory(must(ssh.MarshalPrivateKeyWithPassphrase(private, "", []byte("sesame")))), "phrase": []byte("sesame\n")}
		_, err := New(c, secrets, redact.New())
		wantError(t, err, "passphrase_secret")
		c.PassphraseSecret = "phrase"
		run(newService(t, c, secrets), "true", nil).want(t, 0, "")
		wantError(t, run(h.service(withoutShell), "true", nil).err, "authorized_keys")
	}
}

func TestASecretIsCheckedForItsUse(t *testing.T) {
	key := newPair()
	encrypted := pem.EncodeToMemory(must(ssh.MarshalPrivateKeyWithPassphrase(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), "", []byte("sesame"))))
	c := &Config{Secret: "key", PassphraseSecret: "phrase", Via: &Config{Secret: "jump-key"}}
	for name, value := range map[string][]byte{"key": encrypted, "jump-key": key.pem, "phrase": []byte("anything"), "unused": []byte("anything")} {
		if err := c.CheckSecret(name, value); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	wantError(t, c.CheckSecret("key", []byte(key.public())), "holds a public key")
	wantError(t, c.CheckSecret("jump-key", encrypted), "passphrase_secret")
}
