package keyfile_test

import (
	"bytes"
	"crypto"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gw/channels/keyfile"
	"gw/channels/redact"
)

const makeKeys = `
echo sesame >phrase
openssl ecparam -name prime256v1 -genkey -out parameters
openssl pkey -in parameters -out pkcs8
openssl pkcs8 -topk8 -in pkcs8 -passout file:phrase -out encrypted-pkcs8
openssl pkcs8 -topk8 -in pkcs8 -passout file:phrase -v1 PBE-SHA1-3DES -out pbes1
openssl ec -in pkcs8 -aes128 -passout file:phrase -out encrypted-legacy
openssl pkey -in pkcs8 -outform der -out der
openssl pkey -in pkcs8 -pubout -out public-pem
openssl req -x509 -key pkcs8 -subj /CN=build-agent.example -out certificate
openssl x509 -in certificate -text -out described
cat described pkcs8 >combined
openssl pkcs12 -export -inkey pkcs8 -in certificate -name build-agent -passout pass: -out pkcs12
openssl pkcs12 -in pkcs12 -nodes -passin pass: -out from-pkcs12
openssl ecparam -name secp256k1 -genkey -out other-curve
chmod 600 pkcs8
cp pkcs8 openssh; ssh-keygen -p -N '' -f openssh
cp pkcs8 encrypted-openssh; ssh-keygen -p -a 1 -N sesame -f encrypted-openssh
echo "$(ssh-keygen -y -f openssh) deploy@build.example" >public
ssh-keygen -e -f openssh >public-rfc4716
puttygen openssh -C deploy@build.example -o putty
puttygen openssh -C deploy@build.example --ppk-param version=2 -o putty2
puttygen putty -O private-openssh -o from-putty
tr '\n' ' ' <openssh >spaces
awk '{ printf "%s\\n", $0 }' pkcs8 >escaped
head -3 openssh >cut
echo '~/.ssh/id_ed25519' >path
`

// keyFiles has the usual tools write one key in every form, and returns a reader of those files.
func keyFiles(t *testing.T) func(name string) []byte {
	t.Helper()
	for _, program := range []string{"openssl", "ssh-keygen", "puttygen"} {
		if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "" {
			t.Skip(err)
		}
	}
	script := exec.Command("sh", "-ec", makeKeys)
	script.Dir = t.TempDir()
	if output, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(script.Dir, name))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
}

func TestEveryFormIsReadOrNamed(t *testing.T) {
	read := keyFiles(t)
	want, err := keyfile.Parse("k", read("pkcs8"), nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"parameters", "combined", "from-pkcs12", "openssh", "from-putty", "spaces", "escaped", "encrypted-pkcs8", "encrypted-legacy", "encrypted-openssh"} {
		key, err := keyfile.Parse("k", read(name), []byte("sesame"))
		if err != nil || !want.(interface{ Equal(crypto.PrivateKey) bool }).Equal(key) {
			t.Errorf("%s gives another key, or %v", name, err)
		}
		if !strings.HasPrefix(name, "encrypted") {
			continue
		}
		for passphrase, want := range map[string]error{"": keyfile.ErrEncrypted, "guess": keyfile.ErrPassphrase} {
			if _, err := keyfile.Parse("k", read(name), []byte(passphrase)); !errors.Is(err, want) {
				t.Errorf("%s with the passphrase %q: %v", name, passphrase, err)
			}
		}
	}
	for name, advice := range map[string]string{
		"putty": "puttygen FILE", "putty2": "puttygen FILE", "pkcs12": "openssl pkcs12", "der": "-inform der", "pbes1": "openssl pkey",
		"public": "a public key", "public-pem": "a public key", "public-rfc4716": "a public key", "certificate": "a certificate",
		"cut": "cut short", "other-curve": "NIST curve", "path": "a file's name", "phrase": "no private key",
	} {
		if _, err := keyfile.Parse("k", read(name), []byte("sesame")); err == nil || !strings.Contains(err.Error(), advice) || !strings.Contains(err.Error(), "gw secrets set k") {
			t.Errorf("%s: got %v, want %q", name, err, advice)
		}
	}
}

func TestOnlyThePrivatePartOfAKeyFileIsRedacted(t *testing.T) {
	read := keyFiles(t)
	puttyPublic, puttyPrivate, _ := bytes.Cut(read("putty"), []byte("Private-Lines: 1\n"))
	puttyPrivate, _, _ = bytes.Cut(puttyPrivate, []byte("\n"))
	bagAttributes, _, _ := bytes.Cut(read("from-pkcs12"), []byte("-----BEGIN PRIVATE"))
	public := bytes.Join([][]byte{read("public"), read("public-pem"), read("public-rfc4716"), read("described"), puttyPublic, bagAttributes}, nil)
	for name, private := range map[string][]byte{
		"putty": puttyPrivate, "putty2": puttyPrivate, "from-pkcs12": read("pkcs8"), "combined": read("pkcs8"), "parameters": read("parameters"),
		"encrypted-pkcs8": read("encrypted-pkcs8"), "encrypted-legacy": read("encrypted-legacy"), "pkcs12": read("pkcs12"),
		"other-curve": read("other-curve"),
		"public":      nil, "public-rfc4716": nil, "public-pem": nil,
	} {
		redactor := redact.New()
		redactor.Add(bytes.TrimSuffix(read(name), []byte("\n")))
		if private != nil && !redactor.Contains(private) {
			t.Errorf("%s: its private part is not redacted", name)
		}
		if got := redactor.Bytes(public); !bytes.Equal(got, public) {
			t.Errorf("%s: public text became\n%s", name, got)
		}
	}
}
