package verify

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"golang.org/x/mod/sumdb/note"

	"gw/audit"
	"gw/audit/internal/logfile"
	"gw/channels/textfile"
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

// signerOf returns the key that signed a checkpoint, if it is among these.
func signerOf(c audit.Checkpoint, keys []Key) (Key, bool) {
	for _, key := range keys {
		if opened, err := note.Open([]byte(c.Text), note.VerifierList(key.verifier)); err == nil && opened.Text == c.Body() {
			return key, true
		}
	}
	return Key{}, false
}

// signerOfFile returns the key that signed the file's head, which must be among these and be the one that the file names.
func signerOfFile(f *logfile.File, keys []Key) (Key, error) {
	key, ok := signerOf(f.Head, keys)
	if !ok {
		return key, fmt.Errorf("%s: its head is not signed by the given key: the file was forged or changed, or the key is another log's", f.Path)
	}
	if f.Opened.LogId != f.Head.LogID || f.Opened.PublicKey != key.text {
		return key, fmt.Errorf("%s: record %d names another log or key than the signed head", f.Path, f.First)
	}
	return key, nil
}
