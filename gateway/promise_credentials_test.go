package gateway_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	gwv1 "gw/proto/gw/v1"
)

func TestARotatedSecretIsUsedAtOnceAndTheOldOneStaysRedacted(t *testing.T) {
	const next = "the-next-token-4Rt7Yu1Io"
	f := newFixture(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer "+next, " ", secret)
	})
	for _, want := range []string{"false [redacted]", "true [redacted]"} {
		if got, err := f.fetch(doors["unary"], get("/")); got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
		f.gw.SetSecret("api-token", next)
	}
	if got := f.gw.Actions(f.run.ID)[1].GetFirst().GetActionStarted(); got.GetSecret() != "api-token" || got.GetSecretVersion() != 2 {
		t.Errorf("recorded %v", got)
	}
}

func TestInheritedVariablesThatHoldASecretAreNamed(t *testing.T) {
	f := newFixture(t, nil)
	created, err := f.gw.Admin.CreateRun(t.Context(), &gwv1.CreateRunRequest{
		InheritedEnv: [][]byte{[]byte("PLAIN=1"), []byte("URL=https://x:" + url.QueryEscape(secret) + "@host"), []byte("OTHER_RUN=" + f.run.Token)},
	})
	f.must(err)
	if got := fmt.Sprint(created.GetRemoveEnv()); got != "[URL OTHER_RUN]" {
		t.Errorf("got %s", got)
	}
}
