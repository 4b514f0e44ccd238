package sshchannel

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"net"
	"path"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"gw/channels/textfile"
)

// addKnownHosts reads the format of sshd(8). The library's reader matches names otherwise than OpenSSH
// does, and skips a damaged line even if that brings a revoked key back.
func (t *trust) addKnownHosts(file, address string) error {
	text, err := textfile.Read(file)
	if err != nil {
		return fmt.Errorf("%w; name a file that the gateway can read", err)
	}
	host, _, _ := net.SplitHostPort(address)
	for _, name := range []string{knownhosts.Normalize(address), host} { // OpenSSH, too, then takes the lines that name no port
		listed := false
		for i, line := range strings.Split(string(text), "\n") {
			marker, names, key := parseKnownHost(line)
			switch {
			case marker == "@revoked" && key == nil:
				return fmt.Errorf("line %d of %s revokes a key that cannot be read; repair that line", i+1, file)
			case marker == "@revoked":
				t.revoked = append(t.revoked, plainKey(key))
			case key == nil || !namesMatch(names, name):
			case marker == "@cert-authority":
				t.authorities, listed = append(t.authorities, key), true
			case marker == "":
				t.keys, listed = append(t.keys, key), true
			}
		}
		if listed {
			return nil
		}
	}
	return fmt.Errorf("%s has no readable line for %s; add one from `ssh-keyscan`", file, knownhosts.Normalize(address))
}

// parseKnownHost gives no key for a comment or a damaged line.
func parseKnownHost(line string) (marker, names string, key ssh.PublicKey) {
	fields := strings.Fields(line)
	if strings.HasPrefix(line, "@") {
		marker, fields = fields[0], fields[1:]
	}
	if len(fields) < 3 || line[0] == '#' {
		return marker, "", nil
	}
	key, _, _, _, _ = ssh.ParseAuthorizedKey([]byte(fields[1] + " " + fields[2]))
	return marker, fields[0], key
}

// namesMatch takes one hashed name, or a list of patterns in which only * and ? are special.
func namesMatch(names, name string) (matches bool) {
	if hashed, ok := strings.CutPrefix(names, "|1|"); ok {
		salt, sum, _ := strings.Cut(hashed, "|")
		secret, _ := base64.StdEncoding.DecodeString(salt)
		mac := hmac.New(sha1.New, secret)
		mac.Write([]byte(name))
		return sum == base64.StdEncoding.EncodeToString(mac.Sum(nil))
	}
	literal := strings.NewReplacer(`\`, `\\`, `[`, `\[`)
	for pattern := range strings.SplitSeq(strings.ToLower(names), ",") {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if ok, _ := path.Match(literal.Replace(knownhosts.Normalize(pattern)), strings.ToLower(name)); ok {
			if negated {
				return false
			}
			matches = true
		}
	}
	return matches
}
