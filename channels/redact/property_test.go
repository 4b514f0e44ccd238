package redact

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
)

const noise = `xyz %&\+;#2n"` + "\r\n"

// stream passes text through a Writer in pieces of the given sizes, in turn.
func stream(t testing.TB, r *Redactor, sent Keys, text string, sizes ...int) string {
	t.Helper()
	var out bytes.Buffer
	w := r.NewWriter(&out, sent)
	for i := 0; text != ""; i++ {
		n := min(sizes[i%len(sizes)], len(text))
		write(t, w, text[:n])
		text = text[n:]
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// unfiltered is the reference for a search: the matcher tried at every place.
func unfiltered(r *Redactor, text string, final bool) search {
	s := search{text: []byte(text), final: final, steps: math.MaxInt}
	for start := range len(text) {
		s.follow(thread{node: &r.current.Load().long.root, at: start}, start)
	}
	return s
}

func withoutFilter(r *Redactor, text string) string {
	return string(replace([]byte(text), unfiltered(r, text, true).found))
}

func TestAnySpellingInAnyPieces(t *testing.T) {
	rng, names := rand.New(rand.NewPCG(1, 1)), slices.Sorted(maps.Keys(escapers))
	for range 150 {
		r, secret := New(), randomSecret(rng, 8)
		sent := r.Add([]byte(secret), []byte(randomSecret(rng, 8)), []byte(secret[:7]+"-other"))[:1]
		for range 30 {
			text := randomText(rng, noise, rng.IntN(12)) + randomSpelling(rng, secret, names) + randomText(rng, noise, rng.IntN(12))
			want := r.String(text)
			if !strings.Contains(want, Marker) {
				t.Fatalf("%q is not found in %q", secret, text)
			}
			if reference := withoutFilter(r, text); want != reference {
				t.Fatalf("the filter changes the result for %q in %q: %q, not %q", secret, text, want, reference)
			}
			sizes := []int{1 + rng.IntN(3), 1 + rng.IntN(pick(rng, 2, 30, 300))}
			// A short line is not held back as wrapped data, so there only the rest is replaced.
			got := stream(t, r, sent, text, sizes...)
			if !strings.Contains(got, Marker) || got != want && !strings.Contains(text, "\n") {
				t.Fatalf("%q in %q, in pieces of %v: %q, not %q", secret, text, sizes, got, want)
			}
			if got := stream(t, r, nil, text, sizes...); !strings.Contains(got, Marker) || r.Contains([]byte(got)) {
				t.Fatalf("unsent %q in %q, in pieces of %v: %q", secret, text, sizes, got)
			}
		}
	}
}

// Long secrets, long texts and dense escapes each take the filter another way.
func TestTheFilterMissesNothing(t *testing.T) {
	rng, names := rand.New(rand.NewPCG(4, 4)), slices.Sorted(maps.Keys(escapers))
	for range 120 {
		r, least := New(), 8+rng.IntN(30)
		secrets := []string{randomSecret(rng, least), randomSecret(rng, least)}
		r.Add([]byte(secrets[0]), []byte(secrets[1]))
		for range 20 {
			var text string
			for range 3 {
				spelled := randomSpelling(rng, pick(rng, secrets...), names)
				text += randomText(rng, pick(rng, noise, "word, ", "{}\t\n"), rng.IntN(pick(rng, 3, 40, 300))) + spelled[:len(spelled)-rng.IntN(2)]
			}
			text = text[:len(text)-rng.IntN(20)]
			got, want := search{text: []byte(text)}, unfiltered(r, text, false)
			got.run(r.current.Load().long)
			if !slices.Equal(merge(got.found), merge(want.found)) {
				t.Fatalf("%q in %q: found at %v, not %v", secrets, text, merge(got.found), merge(want.found))
			}
			for _, end := range want.tails {
				if !slices.ContainsFunc(got.tails, func(other tail) bool { return other.start <= end.start && bytes.Equal(other.spells, end.spells) }) {
					t.Fatalf("%q in %q: no tail at %d", secrets, text, end.start)
				}
			}
		}
	}
}

func TestASecretIsFoundBetweenWalls(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 5))
	for range 200 {
		secret := randomText(rng, pick(rng, alphanumeric, "nx/<é中", "nx ", "nx/<😀", `nx/%`, `nx/&`, `nx/\`), 8+rng.IntN(30))
		r, sent := knowing(secret)
		walls := func() (text string) {
			for range rng.IntN(40) {
				text += pick(rng, "&&", "%zz", "%E5", `\u4e00`, "&gt;", `\\\\`, "%5C", "x")
			}
			return text + pick(rng, "&&", "%", "%E5")
		}
		for range 20 {
			runes := []rune(secret)
			at := pick(rng, 0, rng.IntN(len(runes)), len(runes)-1)
			spelled := pick(rng,
				unicodeEscape(runes[at]),
				percent(runes[at]),
				url.QueryEscape(string(runes[at])),
				fmt.Sprintf("&%%23%d%%3B", runes[at]),
				strings.Repeat(`\`, rng.IntN(7))+"\\%"+strings.Repeat("25", rng.IntN(8))+"5C"+strings.Repeat(`\`, rng.IntN(7))+unicodeEscape(runes[at])[1:],
				"\n%20%09%2B"+string(runes[at]))
			text := walls() + string(runes[:at]) + spelled + string(runes[at+1:]) + walls()
			want := withoutFilter(r, text)
			if got := r.String(text); got != want {
				t.Fatalf("with the secret %q, %q became %q, not %q", secret, text, got, want)
			}
			if got := stream(t, r, sent, text, 1+rng.IntN(200)); (got == text) != (want == text) {
				t.Fatalf("with the secret %q, %q in pieces became %q, not %q", secret, text, got, want)
			}
		}
	}
}

func TestNearMissesPassUnchanged(t *testing.T) {
	rng, names := rand.New(rand.NewPCG(2, 2)), slices.Sorted(maps.Keys(escapers))
	for range 100 {
		r, secret := New(), randomText(rng, alphanumeric, 8+rng.IntN(40))
		sent := r.Add([]byte(secret))
		var text string
		for range 10 {
			miss := []byte(secret)
			miss[rng.IntN(len(miss))] = '!'
			text += randomSpelling(rng, string(miss), names) + "!" + randomText(rng, noise, rng.IntN(9)) + "!"
		}
		for _, keys := range []Keys{sent, nil} {
			if got := stream(t, r, keys, text, 1+rng.IntN(5), 1+rng.IntN(200)); got != text {
				t.Fatalf("with the secret %q, %q became %q", secret, text, got)
			}
		}
	}
}

func FuzzWriter(f *testing.F) {
	f.Add("s3cr3t/+ key", "a s3cr3t%2F%2B+key b", uint8(3))
	f.Add(`ab\\&%25cd`, `ab\\\\\u0026amp;%2525cd`, uint8(0))
	f.Add("abababab", "YWJh\r\n  YmFiYWI= abababababab", uint8(40))
	f.Fuzz(func(t *testing.T, secret, text string, size uint8) {
		if len(secret) < minInStream || len(secret) > 64 || len(text) > 1024 || len(parts(secret)) != 1 || parts(secret)[0].text != secret {
			t.Skip()
		}
		r := New()
		sent, want := r.Add([]byte(secret)), r.String(text)
		if strings.Count(secret, secret[:1]) > 12 && len(text) > 32 {
			t.Skip() // it may be past the bound on work
		}
		if reference := withoutFilter(r, text); want != reference {
			t.Fatalf("the filter gives %q, not %q", want, reference)
		}
		if strings.Contains(text, secret) && want == text && !strings.Contains(secret, Marker) {
			t.Fatal("the secret is not found")
		}
		got := stream(t, r, sent, text, int(size)+1)
		if got != want && (want == text || got == text || !strings.Contains(text, "\n")) {
			t.Fatalf("in pieces it gives %q, not %q", got, want)
		}
		if got := stream(t, r, nil, text, int(size)+1); (got == text) != (want == text) {
			t.Fatalf("unsent it gives %q, and whole %q", got, want)
		}
	})
}

func TestOneEscapeAnywhereAmongMany(t *testing.T) {
	for _, secret := range []string{"xq.ZK-wy_GH.mp-RS_jk.WX-qz_LM.yw-PQ_hg", "xq\nZKwyG\nHmpRS\njkWXq\nzLMyw\nPQhgx\nZZyy"} {
		r, _ := knowing(secret)
		for i, c := range secret {
			for _, escape := range []string{percent(c), unlessAlphanumeric(func(c rune) string { return `\` + strings.Replace(string(c), "\n", "n", 1) })(string(c))} {
				for shift := range maxWindow {
					before, after := strings.Repeat(`\"`, 8)+strings.Repeat("!", shift), strings.Repeat(`"`, 40)
					if got := r.String(before + secret[:i] + escape + secret[i+1:] + after); got != before+Marker+after {
						t.Fatalf("with %q at %d: %q", escape, i, got)
					}
				}
			}
		}
	}
}

func TestASecretIsFoundAtTheEndOfAnyRowOfBackslashes(t *testing.T) {
	for _, secret := range []string{"/xqZKwyG", `\xqZKwyG`, "/xq.ZK-wy_GH.mp-RS_jk.WX-qz_LM.yw-PQ"} {
		r, _ := knowing(secret)
		for length := range 40 {
			for at := range 2 {
				text := secret[:at] + strings.Repeat(`\`, length) + unicodeEscape(rune(secret[at])) + secret[at+1:]
				if got, want := r.String(text), withoutFilter(r, text); got != want || at == 0 && !strings.HasSuffix(got, Marker) {
					t.Fatalf("%q became %q, not %q", text, got, want)
				}
			}
		}
	}
}
