package textfile

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestTidy(t *testing.T) {
	const clean = "-----BEGIN KEY-----\nName: é\n\nAAAA\n-----END KEY-----\n"
	ending := func(end string) string { return strings.ReplaceAll(clean, "\n", end) }
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(ending("\r\n"))
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, saved := range []string{
		clean, "\ufeff" + clean, little, big, ending("\r\n"), ending("\r"), ending("\r\r\n"), ending(" \t\n"), ending("\u00a0\u200b\r\n"),
		"  " + strings.TrimSpace(ending("\n\t")), strings.Replace(clean, "AAAA", "\ufeffAAAA", 1),
	} {
		if got := string(Tidy([]byte(saved))); got != clean {
			t.Errorf("%q became %q", saved, got)
		}
	}
}

func TestDecodeKeepsWhatHasNoMark(t *testing.T) {
	for saved, want := range map[string]string{"": "", "\xff": "\xff", "caf\xe9\x00\r\n.": "caf\xe9\x00\r\n.", "\xff\xfea\x00b": "a\ufffd"} {
		if got := string(Decode([]byte(saved))); got != want {
			t.Errorf("%q became %q", saved, got)
		}
	}
}
