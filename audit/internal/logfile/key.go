package logfile

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"gw/channels/textfile"

	"golang.org/x/mod/sumdb/note"
)

// Key is the public key of a log.
type Key struct {
	text     string
	verifier note.Verifier
}

// ParseKey reads the line that audit.pub holds.
func ParseKey(text string) (Key, error) {
	text = strings.TrimSpace(text)
	verifier, err := note.NewVerifier(text)
	return Key{text, verifier}, err
}

// ReadKey reads a copy of audit.pub.
func ReadKey(path string) (Key, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return Key{}, fmt.Errorf("cannot read the public key: %w", err)
	}
	key, err := ParseKey(string(text))
	if err != nil {
		return Key{}, fmt.Errorf("%s is not a log's public key; use a copy of audit.pub from the gateway's home", path)
	}
	return key, nil
}

func (k Key) String() string { return k.text }

// Fingerprint is the SHA-256 of the key's line, for people to compare.
func (k Key) Fingerprint() string {
	sum := sha256.Sum256([]byte(k.text))
	return "SHA256:" + base64.RawStdEncoding.EncodeToString(sum[:])
}
