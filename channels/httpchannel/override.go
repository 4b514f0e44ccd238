package httpchannel

import (
	"bytes"
	"encoding/json"
	"io"
	"iter"
	"net/http"
	"regexp"
	"strings"
	"sync"

	gwv1 "gw/proto/gw/v1"
)

// Rails, Laravel and other frameworks take a POST's method from a field called _method in its body.
// Such a POST could be a DELETE that the rules never saw.

const (
	overrideAdvice = "would override the method that the rules checked; send that method itself"
	// lookBehind is how much of a body is kept, to find a field's name that spans two reads.
	lookBehind = 256
)

// refuseOverride returns a reader of body that fails before it gives out a _method field.
func refuseOverride(request *Request, body io.Reader) io.Reader {
	if request.Method != http.MethodPost {
		return body
	}
	guard := &overrideGuard{body: body}
	kind := strings.ToLower(strings.Join(request.Header["Content-Type"], ","))
	if kind == "" || strings.Contains(kind, "urlencoded") || strings.Contains(kind, "multipart/") {
		// Rack reads a body as a form also if it has no type, or is multipart with no boundary.
		guard.scanners = append(guard.scanners, (&formScanner{multipart: strings.Contains(kind, "multipart/")}).finds)
	}
	if strings.Contains(kind, "json") {
		guard.scanners = append(guard.scanners, new(jsonScanner).finds)
	}
	return guard
}

type overrideGuard struct {
	body io.Reader
	// Each scanner is given the body piece by piece, and reports whether it has found the field.
	scanners []func(piece []byte) bool
}

func (g *overrideGuard) Read(p []byte) (int, error) {
	n, err := g.body.Read(p)
	for _, finds := range g.scanners {
		if finds(p[:n]) {
			return 0, gwv1.Errorf(gwv1.Reason_REASON_INVALID_ACTION, "the body's _method field %s", overrideAdvice)
		}
	}
	return n, err
}

type formScanner struct {
	multipart bool
	// tail is the last lookBehind bytes before the next piece.
	tail []byte
}

func (s *formScanner) finds(piece []byte) bool {
	seen := len(s.tail)
	s.tail = append(s.tail, piece[:min(lookBehind, len(piece))]...)
	found := s.findsAfter(s.tail, seen) || s.findsAfter(piece, lookBehind)
	latest := s.tail
	if len(piece) > lookBehind {
		latest = piece
	}
	s.tail = append(s.tail[:0], latest[max(0, len(latest)-lookBehind):]...)
	return found
}

var methodPart = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)(;|content-disposition:)\s*name\s*=\s*["']?[_.]method["';\s]$`)
})

// findsAfter looks for a field's name whose closing byte is at text[from] or later.
func (s *formScanner) findsAfter(text []byte, from int) bool {
	for end := range occurrences(text, from, "=") {
		// Only these can end the name: d, %64 and %44, in either case.
		if end > 0 && strings.IndexByte("dD4", text[end-1]) >= 0 {
			before := text[max(0, end-lookBehind):end]
			if paramName(string(before[bytes.LastIndexAny(before, "&;")+1:])) == "-method" {
				return true
			}
		}
	}
	if !s.multipart {
		return false
	}
	for start := range occurrences(text, max(0, from-len("method")), "method") {
		if end := start + len("method"); end < len(text) && methodPart().Match(text[max(0, end-lookBehind):end+1]) {
			return true
		}
	}
	return false
}

// occurrences yields the places in text, from the given one on, where word begins.
func occurrences(text []byte, from int, word string) iter.Seq[int] {
	return func(yield func(int) bool) {
		for at := from; at < len(text); at++ {
			distance := bytes.Index(text[at:], []byte(word))
			if distance < 0 || !yield(at+distance) {
				return
			}
			at += distance
		}
	}
}

// jsonScanner looks only at the keys of the outermost object.
type jsonScanner struct {
	depth             int
	inString, escaped bool
	// last is the beginning of the latest string, in its quotes.
	last []byte
}

func (s *jsonScanner) finds(piece []byte) bool {
	for _, b := range piece {
		switch {
		case s.inString:
			if len(s.last) < len(`\u0000`)*len(`"_method"`) {
				s.last = append(s.last, b)
			}
			s.inString, s.escaped = s.escaped || b != '"', !s.escaped && b == '\\'
		case b == '"':
			s.inString, s.last = true, append(s.last[:0], b)
		case b == '{' || b == '[':
			s.depth++
		case b == '}' || b == ']':
			s.depth--
		case b == ':' && s.depth == 1:
			var key string
			if json.Unmarshal(s.last, &key) == nil && key == "_method" {
				return true
			}
		}
	}
	return false
}
