package sshchannel

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"gw/channels"
	"gw/channels/redact"
)

func TestEveryKindOfKeyLogsInHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	h := openSSH(t)
	_, edwards, _ := ed25519.GenerateKey(nil)
	for _, private := range []crypto.PrivateKey{edwards, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), must(rsa.GenerateKey(rand.Reader, 2048))} {
		key := pairOf(private)
		writeFile(t, h.dir, "authorized_keys", key.public())
		untidy := "\uFEFF  " + strings.ReplaceAll(string(key.pem), "\n", "\r\n  ")
		run(newService(t, h.config(), channels.Secrets{"key": []byte(untidy)}), "true", nil).want(t, 0, "")
	}

	writeFile(t, h.dir, "authorized_keys", pairOf(edwards).public())
	locked := channels.Secrets{"key": pem.EncodeToMemory(must(ssh.MarshalPrivateKeyWithPassphrase(edwards, "", []byte("open sesame")))), "right": []byte("open sesame"), "wrong": []byte("guess")}
	config := h.config()
	for passphrase, mention := range map[string]string{"": "passphrase_secret", "wrong": "not the passphrase"} {
		config.PassphraseSecret = passphrase
		_, err := New(config, locked, redact.New())
		wantError(t, err, mention)
	}
	config.PassphraseSecret = "right"
	run(newService(t, config, locked), "true", nil).want(t, 0, "")

	wantError(t, run(h.service(), "true", nil).err, "refused the key", "authorized_keys: ssh-ed25519 AAAA")
	_, err := New(h.config(), channels.Secrets{"key": []byte(h.key.public())}, redact.New())
	wantError(t, err, "holds a public key")
}

func TestHostKeys(t *testing.T) {
	t.Parallel()
	// The library would prefer this key to the ed25519 one.
	second := pairOf(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)))
	h := openSSH(t, "HostKey "+writeFile(t, t.TempDir(), "second", string(second.pem)))
	for _, pin := range []string{h.HostKey, second.public()} {
		run(h.service(func(c *Config) { c.HostKey = KeyList{pin} }), "true", nil).want(t, 0, "")
	}
	wrong := newPair()
	c := run(h.service(func(c *Config) { c.HostKey = KeyList{wrong.public()} }), "true", nil)
	if wantError(t, c.err, "showed the host key", ssh.FingerprintSHA256(wrong.PublicKey()), "update host_key"); c.Sent {
		t.Error("counted as sent")
	}

	known := func(text string) func(*Config) {
		return func(c *Config) { c.HostKey, c.KnownHosts = nil, writeFile(t, t.TempDir(), "known_hosts", text) }
	}
	line := knownhosts.HashHostname(knownhosts.Normalize(h.Address)) + " " + h.HostKey
	run(h.service(known("\uFEFF# hosts\r\n"+line+"\r\n")), "true", nil).want(t, 0, "")
	wantError(t, run(h.service(known(line+"\n@revoked * "+h.HostKey)), "true", nil).err, "revokes")
	// As in OpenSSH, a line without a port counts only if none has this port.
	run(h.service(known("127.0.0.* "+h.HostKey)), "true", nil).want(t, 0, "")
	both := "127.0.0.1 " + h.HostKey + "\n" + knownhosts.Line([]string{h.Address}, wrong.PublicKey())
	wantError(t, run(h.service(known(both)), "true", nil).err, "showed the host key")
	damaged := h.config()
	known(line + "\n@revoked * " + h.HostKey[:40])(damaged)
	wantError(t, damaged.Check("/"), "line 2", "repair")

	for key, change := range map[string]func(*Config){
		"host_key":    func(c *Config) { c.HostKey = nil },
		"known_hosts": known("elsewhere " + h.HostKey),
		"address":     func(c *Config) { c.Address = "deploy@host" },
	} {
		config := h.config()
		change(config)
		if fault, ok := errors.AsType[*channels.KeyError](config.Check("/")); !ok || fault.Key != key {
			t.Errorf("got %v, want a fault in %s", fault, key)
		}
	}
	if scanned := must(ScanHostKey(t.Context(), h.Address)); strings.TrimSpace(string(ssh.MarshalAuthorizedKey(scanned))) != h.HostKey {
		t.Errorf("scanned %s", describe(scanned))
	}
}

func certify(authority keyPair, key ssh.PublicKey, kind uint32, principal string, until uint64) string {
	certificate := &ssh.Certificate{Key: key, CertType: kind, ValidPrincipals: []string{principal}, ValidBefore: until}
	if err := certificate.SignCert(rand.Reader, authority); err != nil {
		panic(err)
	}
	return string(ssh.MarshalAuthorizedKey(certificate))
}

func TestCertificatesOfUsersAndHosts(t *testing.T) {
	t.Parallel()
	dir, authority, hostKey := t.TempDir(), newPair(), pairOf(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)))
	h := openSSH(t,
		"TrustedUserCAKeys "+writeFile(t, dir, "ca.pub", authority.public()),
		"HostKey "+writeFile(t, dir, "host", string(hostKey.pem)),
		"HostCertificate "+writeFile(t, dir, "host-cert.pub", certify(authority, hostKey.PublicKey(), ssh.HostCert, "127.0.0.1", ssh.CertTimeInfinity)))
	if err := os.Truncate(h.dir+"/authorized_keys", 0); err != nil {
		t.Fatal(err)
	}
	login := func(hostCA keyPair, host string, until uint64) *call {
		return run(h.service(func(c *Config) {
			c.Address, c.HostKey, c.HostCA = strings.Replace(c.Address, "127.0.0.1", host, 1), nil, KeyList{hostCA.public()}
			c.Certificate = writeFile(t, dir, "user-cert.pub", certify(authority, h.key.PublicKey(), ssh.UserCert, h.User, until))
		}), "true", nil)
	}
	login(authority, "127.0.0.1", ssh.CertTimeInfinity).want(t, 0, "")
	wantError(t, login(newPair(), "127.0.0.1", ssh.CertTimeInfinity).err, "gw expected a certificate from")
	wantError(t, login(authority, "localhost", ssh.CertTimeInfinity).err, "principal")
	wantError(t, login(authority, "127.0.0.1", 1).err, "expired")
	wantError(t, run(h.service(func(c *Config) {
		c.HostKey, c.KnownHosts = nil, writeFile(t, dir, "known_hosts", "@cert-authority * "+authority.public()+"\n@revoked * "+authority.public())
	}), "true", nil).err, "revokes")
}

func TestAJumpHostLeadsToItsTargetAndTheStopWorksThroughIt(t *testing.T) {
	t.Parallel()
	target := openSSH(t)
	through := func(jump *host, changes ...func(*Config)) *Service {
		config := target.config()
		config.Jump, config.Via = "bastion", jump.config()
		config.Via.Secret = "jump-key"
		for _, change := range changes {
			change(config)
		}
		if got := fmt.Sprint(config.SecretNames()); got != "[key jump-key]" {
			t.Errorf("secrets %s", got)
		}
		return newService(t, config, channels.Secrets{"key": target.key.pem, "jump-key": jump.key.pem})
	}
	bastion := openSSH(t)
	s := through(bastion)
	run(s, "echo $HOME", nil).want(t, 0, target.dir+"\n")
	c := background(s, stubborn)
	target.awaitSleepers(t, 4)
	c.cutOff(t, confirmed)

	wantError(t, run(through(bastion, func(c *Config) { c.Via.HostKey = KeyList{target.HostKey} }), "true", nil).err, bastion.Address, "showed the host key")
	wantError(t, run(through(openSSH(t, "AllowTcpForwarding no")), "true", nil).err, "allows TCP forwarding")
}

func TestKnownHostsNamesMatchAsInOpenSSH(t *testing.T) {
	keygen, key := program(t, "ssh-keygen"), newPair().public()
	for _, c := range []struct {
		names, address string
		matches        bool
	}{
		{"Build.Example", "build.example:22", true},
		{"other,[BUILD]:2222", "build:2222", true},
		{"*,!BUILD", "build:22", false},
		{"build*", "build:22", true},
		{"*,!build*", "build:22", false},
		{"b?ild", "build:22", true},
		{"[build]:*", "build:2222", true},
		{"[build]:2222", "build:22", false},
		{"[ab]", "a:22", false},
		{"FE80::1", "[fe80::1]:22", true},
		{knownhosts.HashHostname("[build]:2222"), "build:2222", true},
		{knownhosts.HashHostname("other"), "build:22", false},
	} {
		file := writeFile(t, t.TempDir(), "known_hosts", c.names+" "+key+" a comment of several words\n")
		if found := exec.Command(keygen, "-F", knownhosts.Normalize(c.address), "-f", file).Run() == nil; found != c.matches {
			t.Errorf("%+v: ssh-keygen disagrees", c)
		}
		if err := new(trust).addKnownHosts(file, c.address); (err == nil) != c.matches {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestAChangedFileChangesTheCheckedConfig(t *testing.T) {
	dir, key := t.TempDir(), newPair()
	files := map[string]string{
		"known_hosts": "* " + key.public(), "jump_hosts": "* " + key.public(),
		"cert.pub": certify(key, key.PublicKey(), ssh.UserCert, "deploy", ssh.CertTimeInfinity),
	}
	for name, content := range files {
		writeFile(t, dir, name, content)
	}
	load := func() *Config {
		jump := &Config{Address: "jump", User: "deploy", Secret: "key", KnownHosts: "jump_hosts"}
		c := &Config{Address: "build", User: "deploy", Secret: "key", KnownHosts: "known_hosts", Certificate: "cert.pub", Via: jump}
		return must(c, errors.Join(c.Check(dir), jump.Check(dir)))
	}
	for name, content := range files {
		before := load()
		if !reflect.DeepEqual(before, load()) {
			t.Error("two readings of the same files differ")
		}
		writeFile(t, dir, name, content+"\n# changed\n")
		if reflect.DeepEqual(before, load()) {
			t.Errorf("a change to %s goes unnoticed", name)
		}
	}
}
