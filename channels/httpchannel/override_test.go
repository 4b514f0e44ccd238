package httpchannel

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestAMethodFieldIsFoundWhereverTheBodyIsSplit(t *testing.T) {
	const form, multipart, json = "application/x-www-form-urlencoded", "multipart/form-data; boundary=b", "application/json"
	long := strings.Repeat("x", 2*lookBehind)
	for _, test := range []struct {
		kind, body string
		refused    bool
	}{
		{form, "_method=delete", true},
		{"", "a=" + long + "&%5Fmetho%64=delete&b=" + long, true},
		{form, "a=1;.method=PUT", true},
		{form, "payment_method=card&note=_method=x&" + long + "_method=x&order[_method]=x", false},
		{multipart, "--b\r\nContent-Disposition: form-data; name=\"_method\"\r\n\r\ndelete\r\n--b--" + long, true},
		{multipart, long + "\r\n--b\r\nContent-Disposition: form-data; name=_method\r\n\r\ndelete", true},
		{multipart, "--b\r\nContent-Disposition: form-data; name=\"_methods\"\r\n\r\n<input name=\"_method\">\r\n--b--", false},
		{json, `{"a": ["\"}\\", {}], "\u005fmethod" : "DELETE"}`, true},
		{json, `{"a": {"_method": 1}, "b": "_method", "c": "\"_method\": &_method="}`, false},
		{"text/plain", "_method=delete", false},
		{form, "a=1&" + strings.Repeat("+", 2*lookBehind) + "_method=%50UT%00", true},
		{"multipart/form-data", "a=1&_method=delete", true},
		{form, "a=1&_method=post&b=2", false},
		{form, `{"body": "Try /posts?id=1&_method=DELETE instead"}`, false},
		{"", `{"code": "x=1;_method=lookup(x)"}`, false},
		{multipart, "--b\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\ncurl -d 'id=1&_method=DELETE&x=2'\r\n--b--", false},
		{"application/x-ndjson", `{"_method": "GET", "status": 200}`, false},
		{"application/x-git-receive-pack-request", "0000PACK&_method=delete&", false},
	} {
		request := &Request{Method: "POST", Header: http.Header{"Content-Type": {test.kind}}}
		for at := range len(test.body) {
			pieces := io.MultiReader(strings.NewReader(test.body[:at]), strings.NewReader(test.body[at:]))
			got, err := io.ReadAll(refuseOverride(request, pieces))
			if (err != nil) != test.refused || err == nil && string(got) != test.body {
				t.Fatalf("%.80q split at %d: %v", test.body, at, err)
			}
		}
	}
}

func TestABodyCannotOverrideTheMethod(t *testing.T) {
	service := open(t, upstream(t, false, func(_ http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			t.Errorf("the upstream got %d bytes, and %v", len(body), err)
		}
	}))
	r := call{method: "POST", text: "_method=delete"}.on(service)
	if wantError(t, r.err, "would override"); r.Sent {
		t.Error("a body in memory was sent")
	}
	wantError(t, call{method: "POST", input: strings.NewReader("a=" + strings.Repeat("x", 1<<20) + "&_method=delete")}.on(service).err, "would override")
}
