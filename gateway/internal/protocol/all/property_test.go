package all_test

import (
	"math/rand/v2"
	"net/url"
	"os/exec"
	"path"
	"strings"
	"testing"

	"gw/gateway/internal/protocol/httpadapter"
	"gw/gateway/internal/protocol/sshadapter"
	"gw/gateway/policy"
)

func randomTexts(count int, pieces ...string) []string {
	random := rand.New(rand.NewPCG(1, 2))
	texts := make([]string, count)
	for i := range texts {
		for range 1 + random.IntN(7) {
			texts[i] += pieces[random.IntN(len(pieces))]
		}
	}
	return texts
}

// allowedByOwnRule checks that the rule which a refusal proposes does allow the request.
func allowedByOwnRule(t *testing.T, r policy.Request) policy.Decision {
	t.Helper()
	decision := compile(t, policy.Rules{Allow: list(r.OwnRules()[0])}).Decide(r)
	if decision.Verdict != Allow {
		t.Fatalf("%q does not allow %+v", r.OwnRules()[0], r)
	}
	return decision
}

func checkTarget(t *testing.T, target string) {
	r, err := httpadapter.NewRequest("api", "GET", target)
	if err != nil {
		return
	}
	sent, err := url.Parse("https://example.com" + r.Target)
	if err != nil || sent.RequestURI() != r.Target {
		t.Fatalf("%q was checked, but %v would be sent: %v", r.Target, sent, err)
	}
	allowedByOwnRule(t, r)
	served := strings.ToLower(path.Clean(sent.Path)) + "/"
	if p := compile(t, policy.Rules{Allow: list("api"), Deny: list("api * /a/**")}); strings.HasPrefix(served, "/a/") && p.Decide(r).Verdict != Deny {
		t.Fatalf("%q reaches %s", target, served)
	}
}

func TestWhatIsCheckedIsSent(t *testing.T) {
	for _, text := range randomTexts(5000, "/", "/", "a", "A", "%61", ".", "%2e", "%2F", "%25", ";", " ", "*", "?", "é", "|", "%5C") {
		checkTarget(t, "/"+text)
	}
}

func FuzzPath(f *testing.F) {
	f.Add("/a%2Fb;c/d e?f=g")
	f.Add("/info/refs?service=git-upload-pack")
	f.Add("/a.git/info/refs?service=git-receive-pack")
	f.Fuzz(checkTarget)
}

func TestShellSeesTheCheckedWords(t *testing.T) {
	var script, want strings.Builder
	for _, text := range randomTexts(5000, "a", " ", "'", `"`, `\`, "$", "*", "!", "=", "#", "{", "}", "~", ";", "é", "-") {
		r, _ := sshadapter.NewRequest("build", "printf '<%s>' x "+text+" y")
		if r.Words() == nil {
			continue
		}
		script.WriteString(allowedByOwnRule(t, r).Command + "\n")
		want.WriteString("<" + strings.Join(r.Words()[2:], "><") + ">")
	}
	shell := exec.CommandContext(t.Context(), "/bin/sh")
	shell.Dir, shell.Stdin = t.TempDir(), strings.NewReader(script.String())
	if got, err := shell.Output(); err != nil || want.Len() == 0 || string(got) != want.String() {
		t.Fatalf("the shell saw other words: %v", err)
	}
}
