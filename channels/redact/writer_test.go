package redact

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"net/url"
	"strings"
	"testing"
)

func write(t testing.TB, w io.Writer, text string) {
	t.Helper()
	p := []byte(text)
	if n, err := w.Write(p); n != len(p) || err != nil {
		t.Fatalf("Write(%.200q) = %d, %v", text, n, err)
	}
	clear(p) // callers reuse their buffers
}

// passed returns what is out once text was written.
func passed(t *testing.T, r *Redactor, sent Keys, text string) string {
	var out bytes.Buffer
	write(t, r.NewWriter(&out, sent), text)
	return out.String()
}

func TestBrokenStreamGivesNoPrefixOfASentSecret(t *testing.T) {
	r, sent := knowing(token)
	for _, spelled := range []string{token, eachRune(percent)(token), url.QueryEscape(eachRune(unicodeEscape)(token))} {
		for n := range len(spelled) {
			var out bytes.Buffer
			w := r.NewWriter(&out, sent)
			write(t, w, "key: "+spelled[:n])
			w.Abort()
			if err := w.Close(); err != nil || out.String() != "key: " {
				t.Fatalf("broken after %q: %q, %v", spelled[:n], out.String(), err)
			}
			if _, err := io.WriteString(w, "more"); err == nil {
				t.Fatal("a write after Abort succeeded")
			}
			want := "key: " + spelled[:n]
			if got := stream(t, r, sent, want, 3); got != want {
				t.Fatalf("a clean end after %q gave %q", spelled[:n], got)
			}
			out.Reset()
			w = r.NewWriter(&out, sent)
			if write(t, w, want); n >= len(spelled)/2 {
				want = "key: " + Marker
			}
			if err := w.CloseUnsure(); err != nil || out.String() != want {
				t.Fatalf("an unsure end after %q gave %q, %v", spelled[:n], out.String(), err)
			}
		}
	}
}

func TestEventsAndPromptsArriveAtOnce(t *testing.T) {
	r, sent := knowing(token)
	for _, text := range []string{"data: t\n\n", "data: t\r\n\r\n", "Password: ", "step 7\n", "t\r\n", `{"a":"tok"}` + "\n", "R&D1", "50%!", token[:20] + "!"} {
		if got := passed(t, r, sent, text); got != text {
			t.Errorf("of %q, only %q arrived", text, got)
		}
	}
}

func TestWrappedDataIsHeldAtTheEndOfALine(t *testing.T) {
	r, sent := knowing(token)
	encoded := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("~", 48) + token))
	for _, lineBreak := range []string{"\n", "\r\n"} {
		if got := passed(t, r, sent, encoded[:76]+lineBreak); got != encoded[:64] {
			t.Errorf("got %q", got)
		}
	}
}

func TestAGuessAtAnUnsentSecretTellsNothing(t *testing.T) {
	const jwt = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJidWlsZC1ib3QiLCJpc3MiOiJjaSJ9.Qm7Zk2pXw9LrT4vB"
	const document = `{"type":"authorized_user","client_id":"12345678","client_secret":"Qm7Zk2pXw9LrT4vB"}`
	const webhook = "https://hooks.example.com/services/T0001/B0002/Qm7Zk2pXw9LrT4vB"
	for secret, safe := range map[string]int{webhook: len(webhook) - 8, token: len(token) / 2, jwt: len(jwt) - 8, document: len(document) - 10} {
		r, _ := knowing(secret)
		for n := range safe {
			for _, guess := range []string{secret[:n], secret[:n] + "%", secret[:n] + "\n"} {
				if got := passed(t, r, nil, guess); got != guess {
					t.Fatalf("the right guess %q gave %q", guess, got)
				}
				if got := stream(t, r, nil, guess+"!!", max(n, 1), 1); got != guess+"!!" {
					t.Fatalf("the right guess %q, continued, gave %q", guess, got)
				}
			}
		}
	}
}

func TestUnsentSecretAcrossWrites(t *testing.T) {
	r, _ := knowing(token)
	for n := 1; n < len(token); n++ {
		want := Marker + " and so on, for a while"
		if n < len(token)/2 {
			want = token[:n] + want
		}
		if got := stream(t, r, nil, token+" and so on, for a while", n, 100); got != want {
			t.Errorf("split at %d: %q, want %q", n, got, want)
		}
	}
}

func TestShortSecretsOnlyWhenSent(t *testing.T) {
	r, keys := knowing("pin1", "seven77")
	const text = "pin1 cGluMQ== seven77"
	if got := stream(t, r, nil, text, 2); got != text {
		t.Errorf("unsent: %q", got)
	}
	if got := stream(t, r, keys, text, 2); got != Marker+" "+Marker+" "+Marker {
		t.Errorf("sent: %q", got)
	}
}

func TestOpenWriterLearns(t *testing.T) {
	r, out := New(), new(bytes.Buffer)
	w := r.NewWriter(out, nil)
	write(t, w, "before ")
	r.Add([]byte(token))
	if write(t, w, token); out.String() != "before "+Marker {
		t.Errorf("got %q", out)
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestOneWriteAndNoCopy(t *testing.T) {
	r, sent := knowing(token)
	var writes [][]byte
	w := r.NewWriter(writerFunc(func(p []byte) (int, error) { writes = append(writes, p); return len(p), nil }), sent)
	clean := []byte("nothing to see in here!")
	if _, err := w.Write(clean); err != nil || len(writes) != 1 || &writes[0][0] != &clean[0] {
		t.Fatalf("clean bytes were copied or split: %q, %v", writes, err)
	}
	if write(t, w, token+", "+token+"!"); len(writes) != 2 {
		t.Errorf("got the writes %q", writes)
	}
}

func TestDestinationErrorSticks(t *testing.T) {
	w := New().NewWriter(writerFunc(func([]byte) (int, error) { return 0, io.ErrClosedPipe }), nil)
	if _, err := io.WriteString(w, "text"); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("Write: %v", err)
	}
	if err := w.Close(); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("Close: %v", err)
	}
}

func TestCarryStaysSmall(t *testing.T) {
	r, sent := knowing(token)
	for _, filler := range []string{"\n", " ", "0", "25", `\`, "&", "amp;", "t"} {
		for _, opening := range []string{"", "\n", "%", "&#", `\ud83d`} {
			w := r.NewWriter(io.Discard, sent)
			write(t, w, token[:20]+opening)
			for range 5 {
				write(t, w, strings.Repeat(filler, 300))
			}
			if len(w.carry) > 600 {
				t.Errorf("%q and then many %q: %d bytes are carried", opening, filler, len(w.carry))
			}
		}
	}
}

// If a guess that any agent can make were replaced at the end, the rest would follow byte by byte.
func TestTheEndOfAStreamConfirmsNoEasyGuess(t *testing.T) {
	const login = "deploy-robot@builds.example.com:Qm7Zk2pX"
	for secret, safe := range map[string]int{login: len(login) - 5, base64.StdEncoding.EncodeToString([]byte(login)): 48, "password": 7} {
		r, sent := knowing(secret)
		for n := range safe + 1 {
			if got := stream(t, r, sent, secret[:n], 100); got != secret[:n] {
				t.Errorf("the right guess %q gave %q", secret[:n], got)
			}
		}
	}
	r, _ := knowing(token)
	if got := stream(t, r, nil, token[:len(token)-1], 100); got != token[:len(token)-1] {
		t.Errorf("the beginning of a secret that was not sent became %q", got)
	}
}

func TestWorkIsBoundedWhateverTheSecret(t *testing.T) {
	for secret, unit := range map[string]string{
		strings.Repeat(`\`, 24) + "!": `\`, strings.Repeat("a", 60_000) + "!": "a", strings.Repeat("%25", 999) + "!": "%25",
	} {
		r, sent := knowing(secret)
		text, out := strings.Repeat(unit, 1<<14)+secret, new(bytes.Buffer)
		if _, err := io.WriteString(r.NewWriter(out, sent), text); !errors.Is(err, errAmbiguous) || out.Len() > 0 {
			t.Errorf("a row of %q: %d bytes came out, and %v", unit, out.Len(), err)
		}
		if got := r.String("in " + text); got != Marker {
			t.Errorf("a row of %q became %.40q", unit, got)
		}
	}
	// Real credentials come nowhere near the bound, even those that begin with a row or an escape.
	r, sent := knowing(strings.Repeat("A", 21)+token, `\`+token, "%"+token, "&"+token, "sixsix")
	for _, unit := range []string{"A", "%41", `\`, "%5C", "%25", "&", "&amp;", "A\n"} {
		if text := strings.Repeat(unit, 1<<14) + "!"; stream(t, r, sent, text, 1<<20) != text {
			t.Errorf("a row of %q changed", unit)
		}
	}
}
