package verify

import (
	"errors"
	"fmt"
	"html"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"gw/audit"
	"gw/audit/internal/logfile"
)

var (
	// escape is one of JSON's or Go's, however often it was quoted, or of a URL or HTML.
	escape = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\\+(u[0-9a-fA-F]{4}|[nrt/"'])|%[0-9A-F]{2}|&#?\w+;|<br ?/?>`)
	})
	// title is loose, so that what a careless paste did to it cannot hide a checkpoint.
	title     = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)gw\W+audit\W+checkpoint\W+v\d`) })
	signature = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\bgw\s+([A-Za-z0-9+/]{91}=)`) })
	// callersText is what a run chose in a line about its action, in the daemon's output or an event.
	callersText = sync.OnceValue(func() *regexp.Regexp {
		const value = `(?:"(?:[^"\\\n]|\\.)*"|[^\s"]+)`
		return regexp.MustCompile(`action_id"?[=:] ?` + value + `(?:[ ,]+"?(?:service|target)"?[=:] ?` + value + `)+`)
	})
)

// ReadCheckpoints finds every checkpoint in a file, however it was pasted, quoted or encoded. Whatever has a checkpoint's
// title or signature and cannot be read is an error, since passing over it could hide a rollback.
//
// Only a run's own words in the daemon's output and events are not read: otherwise any run could spoil the file.
func ReadCheckpoints(path string) ([]audit.Checkpoint, error) {
	saved, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the checkpoint: %w", err)
	}
	text := callersText().ReplaceAllString(ascii(saved), " ")
	text = escape().ReplaceAllStringFunc(text, unescape)
	var found []audit.Checkpoint
	unreadable := func(err error) error {
		return fmt.Errorf("%s, checkpoint %d: %w; it must be as `gw audit checkpoint` printed it", path, len(found)+1, err)
	}
	for {
		begin, signed := title().FindStringIndex(text), signature().FindStringSubmatchIndex(text)
		if begin == nil && signed == nil {
			break
		}
		if begin == nil || signed != nil && signed[0] < begin[1] {
			return nil, unreadable(errors.New("its first line is missing or changed"))
		}
		end, proof := len(text), ""
		if signed != nil {
			end, proof = signed[0], text[signed[2]:signed[3]]
		}
		// Quotation marks, the marks of a quoted mail and the dash, which not every editor keeps, are no words.
		words := strings.FieldsFunc(text[begin[1]-1:end], func(r rune) bool { return r <= ' ' || strings.ContainsRune("\"'`>,", r) })
		words = append(words, make([]string, 5)...)
		c, err := audit.ParseCheckpoint(logfile.CheckpointTitle + strings.Join(words[:5], "\n") + "\n\n— gw " + proof + "\n")
		if err == nil && (signed == nil || title().MatchString(text[begin[1]:end])) {
			err = errors.New("its signature is missing or cut short")
		}
		if err != nil {
			return nil, unreadable(err)
		}
		found, text = append(found, c), text[signed[1]:]
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s holds no checkpoint; `gw audit checkpoint` prints one", path)
	}
	return found, nil
}

// ascii keeps all that matters of a checkpoint, whichever parts of the file are UTF-8, UTF-16 or UTF-32: zero bytes
// go, and other bytes that are not ASCII become spaces.
func ascii(saved []byte) string {
	text := saved[:0]
	for _, b := range saved {
		if b > '~' {
			b = ' '
		}
		if b != 0 {
			text = append(text, b)
		}
	}
	return string(text)
}

func unescape(escaped string) string {
	plain := " "
	switch rest := strings.TrimLeft(escaped, `\`); rest[0] {
	case '/':
		plain = "/"
	case 'u', '%':
		code, _ := strconv.ParseUint(rest[1:], 16, 16) // The pattern has checked the digits.
		plain = string(rune(code))
	case '&':
		plain = html.UnescapeString(rest)
	}
	return ascii([]byte(plain))
}
