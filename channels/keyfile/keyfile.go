// Package keyfile reads private keys in the forms that OpenSSH and OpenSSL write. For any other form,
// its error names the form and the command that converts it. No error quotes the key.
package keyfile

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/youmark/pkcs8"
	"golang.org/x/crypto/ssh"

	"gw/channels"
	"gw/channels/textfile"
)

var (
	// ErrEncrypted means that the key needs a passphrase, and none was given.
	ErrEncrypted = errors.New("the key has a passphrase")
	// ErrPassphrase means that the passphrase does not open the key.
	ErrPassphrase = errors.New("the passphrase is wrong")
)

// Parse returns the Ed25519, ECDSA or RSA key in the secret called name. Other PEM blocks, such as
// certificates and EC PARAMETERS, are skipped. The passphrase is used only if the key is encrypted.
func Parse(name string, value, passphrase []byte) (crypto.Signer, error) {
	text := textfile.Tidy(value)
	block := privateBlock(text)
	if block == nil {
		return nil, refuse(name, otherForm(value, text))
	}
	var key any
	err := channels.Catch(func() (err error) { // pkcs8 panics on a damaged IV or length.
		key, err = parseBlock(block, passphrase)
		return err
	})
	if errors.Is(err, ErrEncrypted) || errors.Is(err, ErrPassphrase) {
		return nil, err
	}
	if err == nil {
		switch key := key.(type) {
		case *ed25519.PrivateKey:
			return *key, nil
		case ed25519.PrivateKey, *ecdsa.PrivateKey, *rsa.PrivateKey:
			return key.(crypto.Signer), nil
		}
	}
	switch {
	case bytes.Contains(block.Bytes, []byte("\x00sk-ssh-")), bytes.Contains(block.Bytes, []byte("\x00sk-ecdsa-")):
		return nil, refuse(name, "a key that works only with its hardware token; make one that gw can hold with `gw secrets keygen NAME`")
	case block.Type == encryptedPKCS8:
		return nil, refuse(name, "an encrypted PKCS#8 key that gw cannot open; convert it with `openssl pkey -in FILE | gw secrets set NAME`")
	}
	return nil, refuse(name, "a private key that is damaged, or is not Ed25519, RSA or ECDSA on a named NIST curve; store a whole key of such a type with `gw secrets set NAME < FILE`")
}

// Generate returns a new Ed25519 key in OpenSSH's form, and its line for authorized_keys.
func Generate() (private []byte, authorizedKey string, err error) {
	public, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, "", err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return nil, "", err
	}
	authorized, err := ssh.NewPublicKey(public)
	if err != nil {
		return nil, "", err
	}
	return pem.EncodeToMemory(block), strings.TrimSpace(string(ssh.MarshalAuthorizedKey(authorized))), nil
}

func refuse(name, form string) error {
	return fmt.Errorf("the secret %q holds %s", name, strings.ReplaceAll(form, "NAME", name))
}

const encryptedPKCS8 = "ENCRYPTED PRIVATE KEY"

var pemMarker = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)\s*`) })

// privateBlock also reads a key that was put on one line, with spaces or \n for its line breaks.
func privateBlock(text []byte) *pem.Block {
	text = []byte(strings.NewReplacer(`\r`, "", `\n`, "\n").Replace(string(text)))
	text = pemMarker().ReplaceAll(text, []byte("\n$1\n"))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, "PRIVATE KEY") {
			return block
		}
	}
	return nil
}

func parseBlock(block *pem.Block, passphrase []byte) (any, error) {
	if block.Type == encryptedPKCS8 {
		return parseEncryptedPKCS8(block.Bytes, passphrase)
	}
	text := pem.EncodeToMemory(block)
	key, err := ssh.ParseRawPrivateKey(text)
	if _, encrypted := errors.AsType[*ssh.PassphraseMissingError](err); !encrypted {
		return key, err
	}
	if len(passphrase) == 0 {
		return nil, ErrEncrypted
	}
	key, err = ssh.ParseRawPrivateKeyWithPassphrase(text, passphrase)
	// Legacy PEM encryption has no checksum, so a wrong passphrase can also look like a damaged key.
	if errors.Is(err, x509.IncorrectPasswordError) || err != nil && block.Headers["DEK-Info"] != "" {
		return nil, ErrPassphrase
	}
	return key, err
}

func parseEncryptedPKCS8(der, passphrase []byte) (any, error) {
	if len(passphrase) == 0 {
		return nil, ErrEncrypted
	}
	key, _, err := pkcs8.ParsePrivateKey(der, passphrase)
	if err != nil && strings.Contains(err.Error(), "incorrect password") { // The library has no type for it.
		return nil, ErrPassphrase
	}
	return key, err
}

// otherForm says what a value with no private PEM block is, and what to do. text is the value, tidied.
func otherForm(value, text []byte) string {
	has := func(part string) bool { return bytes.Contains(text, []byte(part)) }
	_, _, _, _, notPublic := ssh.ParseAuthorizedKey(text)
	switch {
	case has("PuTTY-User-Key-File-"):
		return "a PuTTY key; convert it with `puttygen FILE -O private-openssh -o KEY`, then run `gw secrets set NAME < KEY`"
	case has("BEGIN SSH2 ENCRYPTED PRIVATE KEY"):
		return "an ssh.com key; convert it with `puttygen FILE -O private-openssh -o KEY`, then run `gw secrets set NAME < KEY`"
	case has("BEGIN PGP"):
		return "an OpenPGP key; store a private key in OpenSSH or PEM form with `gw secrets set NAME < FILE`"
	case has("PRIVATE KEY-----"):
		return "a private key that is cut short or damaged; store the whole file with `gw secrets set NAME < FILE`"
	case notPublic == nil, has("PUBLIC KEY"):
		return "a public key; store the private one, such as the file without .pub, with `gw secrets set NAME < FILE`"
	case IsPKCS12(value):
		return "a PKCS#12 bundle; take its key out with `openssl pkcs12 -in FILE -nocerts -nodes | gw secrets set NAME`"
	case has("BEGIN CERTIFICATE"):
		return "a certificate; store its private key with `gw secrets set NAME < FILE`"
	case isDER(value):
		return "binary DER data; convert a key with `openssl pkey -inform der -in FILE | gw secrets set NAME`"
	case bytes.HasPrefix(text, []byte("~/")), bytes.HasPrefix(text, []byte("/")), bytes.HasPrefix(text, []byte("./")):
		return "what looks like a file's name; store the file's contents with `gw secrets set NAME < FILE`"
	}
	return "no private key in OpenSSH or PEM form; store one with `gw secrets set NAME < FILE`"
}

// IsPKCS12 reports whether data begins like a .p12 or .pfx file: a sequence whose first member is the
// version, 3 (RFC 7292, section 4). The length may be indefinite, which encoding/asn1 does not read.
func IsPKCS12(data []byte) bool {
	return len(data) > 8 && data[0] == 0x30 && data[1] >= 0x80 && bytes.Contains(data[2:8], []byte{asn1.TagInteger, 1, 3})
}

func isDER(data []byte) bool {
	var members []asn1.RawValue
	rest, err := asn1.Unmarshal(data, &members)
	return err == nil && len(rest) == 0
}
