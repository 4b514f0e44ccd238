package gateway_test

import (
	"io"
	"net/http"
	"testing"

	"gw/gateway/gwtest"
	"gw/gateway/gwtest/doortest"
	gwv1 "gw/proto/gw/v1"
)

func TestABodyNamesItsMethodOnlyWhereEveryMethodIsAllowed(t *testing.T) {
	upstream := gwtest.NewUpstream(t, false, func(http.ResponseWriter, *http.Request) {})
	gw := doortest.Start(t, gwtest.Options{Secrets: map[string]string{"token": "tok_4f9a7c21e8b3"}, Config: upstream.Service("api", "token") + `
[profile.default]
allow = ["api * /photos/*", "api POST /notes"]
ask = ["api DELETE /photos/cover"]
deny = ["api GET /photos/private"]
`})
	run := gw.NewRun(nil)
	for path, passes := range map[string]bool{"/photos/7": true, "/notes": false, "/photos/cover": false, "/photos/private": false} {
		request := &gwv1.HttpRequest{Service: "api", Method: "POST", Path: path, Body: []byte("title=x&_method=PUT")}
		_, err := doortest.Execute(t.Context(), run.Client, &gwv1.ExecuteRequest{Action: &gwv1.Action{Kind: &gwv1.Action_Http{Http: request}}}, io.Discard)
		if passes && err != nil || !passes && doortest.WantReason(t, err, gwv1.Reason_REASON_INVALID_ACTION).Sent {
			t.Errorf("%s: %v", path, err)
		}
	}
}
