package redact

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/base64"
	"encoding/pem"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

const pemBegin, pemEnd, pemDashes = "-----BEGIN ", "-----END ", "-----"

// pemParts reads more loosely than encoding/pem, since a damaged key is still a secret.
func pemParts(text string) (all []part) {
	for text != "" {
		before, block, _ := strings.Cut(text, pemBegin)
		block, text, _ = strings.Cut(block, pemEnd)
		_, text, _ = strings.Cut(text, pemDashes)
		// OpenSSL describes a certificate, or a key from a PKCS#12 bundle, in the lines before it.
		if first, _, _ := strings.Cut(strings.TrimSpace(before), "\n"); !slices.Contains([]string{"Bag Attributes", "Bag Attributes: <No Attributes>", "Certificate:"}, first) {
			all = append(all, lineParts(before)...)
		}
		kind, body, _ := strings.Cut(block, pemDashes)
		if !strings.Contains(kind, "CERTIFICATE") && !strings.Contains(kind, "PUBLIC") && !strings.Contains(kind, "PARAMETERS") {
			all = append(all, blockParts(kind, body)...)
		}
	}
	return all
}

func isPublicKey(line string) bool {
	_, _, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
	return err == nil && len(options) == 0
}

func blockParts(kind, body string) (all []part) {
	var lines []string
	for line := range strings.Lines(strings.ReplaceAll(body, `\n`, "\n")) {
		if !strings.Contains(line, ":") { // a header, such as Proc-Type
			lines = append(lines, strings.Fields(line)...)
		}
	}
	encoded := strings.Join(lines, "")
	from, to := 0, len(encoded)
	if data, err := base64.StdEncoding.DecodeString(encoded); err == nil {
		start, end := privateRange(&pem.Block{Type: kind, Bytes: data})
		from, to = (start*8+5)/6, end*8/6
		if end-start >= minInStream {
			all = append(all, part{text: string(data[start:end])})
		}
	}
	for _, line := range lines {
		if start, end := max(from, 0), min(to, len(line)); end-start >= minInStream {
			all = append(all, part{text: line[start:end]})
		}
		from, to = from-len(line), to-len(line)
	}
	return all
}

// privateRange leaves out what a key shares with its public half and with others of its type.
// In doubt, the whole block is private.
func privateRange(block *pem.Block) (start, end int) {
	var numbers [][]byte
	key, err := ssh.ParseRawPrivateKey(pem.EncodeToMemory(block))
	if err != nil {
		key = nil // It can be a nil pointer of a key's type.
	}
	switch key := key.(type) {
	case ed25519.PrivateKey:
		numbers = append(numbers, key.Seed())
	case *ed25519.PrivateKey:
		numbers = append(numbers, key.Seed())
	case *ecdsa.PrivateKey:
		scalar, _ := key.Bytes()
		numbers = append(numbers, bytes.TrimLeft(scalar, "\x00"))
	case *rsa.PrivateKey:
		if len(key.Primes) == 2 && key.Precomputed.Qinv != nil {
			numbers = append(numbers, key.D.Bytes(), key.Primes[0].Bytes(), key.Primes[1].Bytes(), key.Precomputed.Qinv.Bytes())
		}
	default:
		var locked struct {
			Cipher, KDF, Options string
			Count                uint32
			Public, Private      []byte
		}
		if rest, ok := bytes.CutPrefix(block.Bytes, []byte("openssh-key-v1\x00")); ok && ssh.Unmarshal(rest, &locked) == nil {
			numbers = append(numbers, locked.Private)
		}
	}
	var edges []int
	for _, number := range numbers {
		at := bytes.Index(block.Bytes, number)
		edges = append(edges, at, at+len(number))
	}
	if len(edges) == 0 || slices.Min(edges) < 0 || slices.Max(edges) == 0 {
		return 0, len(block.Bytes)
	}
	return slices.Min(edges), slices.Max(edges)
}
