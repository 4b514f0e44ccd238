package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

// part is a piece of a secret that must be found on its own.
type part struct {
	text string
	// guessable counts leading bytes that an agent may know. They do not count towards the half
	// that makes a Writer hold back, or knowing them would unlock the oracle for the rest.
	guessable int
}

func parts(value string) []part {
	var document any
	switch {
	case (value[0] == '{' || value[0] == '[') && json.Unmarshal([]byte(value), &document) == nil:
		return append(jsonParts("", document), part{value, len(value)})
	case strings.HasPrefix(value, "PuTTY-User-Key-File-"):
		_, private, _ := strings.Cut(value, "Private-Lines:")
		private, _, _ = strings.Cut(private, "Private-MAC:")
		return blockParts("", strings.TrimLeft(private, " 0123456789"))
	case strings.Contains(value, pemBegin), strings.Contains(value, "---- BEGIN SSH2 "):
		return pemParts(strings.NewReplacer("---- BEGIN SSH2", pemBegin, "---- END SSH2", pemEnd, "KEY ----", "KEY-----").Replace(value))
	case strings.Contains(value, "\n"):
		return append(lineParts(value), part{value, len(value)})
	case isPublicKey(value):
		return nil
	case strings.HasPrefix(value, "eyJ"): // a JWT, of which only the signature cannot be guessed
		return []part{{value, strings.LastIndexByte(value, '.') + 1}}
	}
	// Of an address with no login, such as a webhook's, all before its longest piece may be known.
	if address, err := url.Parse(value); err == nil && address.Host != "" && address.User == nil {
		pieces := append(strings.FieldsFunc(address.RequestURI(), func(r rune) bool { return strings.ContainsRune("/?&=", r) }), "")
		return []part{{value, max(0, strings.Index(value, slices.MaxFunc(pieces, func(a, b string) int { return len(a) - len(b) })))}}
	}
	// In a login, plain or as basic auth encodes it, the user's name is no secret.
	if login, err := base64.StdEncoding.DecodeString(value); err == nil && utf8.Valid(login) {
		return []part{{value, (bytes.IndexByte(login, ':') + 1) * 4 / 3}}
	}
	if user, password, _ := strings.Cut(value, ":"); len(password) >= minInText {
		return []part{{value, len(user) + 1}}
	}
	return []part{{text: value}}
}

func jsonParts(name string, value any) (all []part) {
	switch value := value.(type) {
	case string:
		return fieldParts(name, value)
	case []any:
		for _, item := range value {
			all = append(all, jsonParts(name, item)...)
		}
	case map[string]any:
		for name, item := range value {
			all = append(all, jsonParts(name, item)...)
		}
	}
	return all
}

// lineParts takes each line of a text, or its value if it reads "name = value" or "name: value".
func lineParts(text string) (all []part) {
	for line := range strings.Lines(text) {
		name, value := "", strings.TrimSpace(line)
		if strings.HasPrefix(value, "# ") || isPublicKey(value) || strings.HasPrefix(value, "[") && strings.HasSuffix(value, "]") {
			continue
		}
		if i := strings.IndexAny(value, "=:"); i > 0 && len(value)-i > minInText && value[i+1] != '/' {
			name, value = strings.TrimSpace(value[:i]), strings.Trim(value[i+1:], " \t\"'")
		}
		all = append(all, fieldParts(name, value)...)
	}
	return all
}

// descriptive are the endings of names whose values appear in ordinary replies.
var descriptive = []string{
	"id", "type", "user", "name", "email", "account", "region", "host", "domain", "endpoint",
	"uri", "uris", "cert_url", "scope", "scopes", "expiry", "expiration", "_at",
}

func fieldParts(name, value string) []part {
	name = strings.ToLower(name)
	describes := slices.ContainsFunc(descriptive, func(end string) bool { return strings.HasSuffix(name, end) })
	hasLogin := strings.Contains(value, "://") && strings.Contains(value, "@")
	if len(value) < minInText || describes && !hasLogin && !strings.Contains(name, "secret") {
		return nil
	}
	return parts(value)
}
