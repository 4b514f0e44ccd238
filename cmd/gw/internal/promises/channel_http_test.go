package promises

import (
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"gw/gateway/gwtest"
	gwv1 "gw/proto/gw/v1"
)

var httpChannel = &channel{
	name: "http",
	start: func(t *testing.T, arrived func(), handler http.HandlerFunc) server {
		return httpServer{gwtest.NewUpstream(t, true, func(w http.ResponseWriter, r *http.Request) {
			arrived()
			handler(w, r)
		})}
	},
	echo:         echoBearer,
	redactedEcho: `begin [redacted] [redacted] [redacted] "[redacted]" `,
	heldBack:     secret[:12],
}

type httpServer struct{ upstream *gwtest.Upstream }

func (s httpServer) table() string { return s.upstream.Service("api", "api-token") }

func (httpServer) rules(p profile) string {
	return ruleLists(p, func(area string) string {
		if area == everywhere {
			return "api"
		}
		return "api * /" + area + "/**"
	})
}

func (s httpServer) request(path, input string) request {
	sent := &gwv1.HttpRequest{Service: "api", Method: http.MethodPost, Path: path, Body: []byte(input), Headers: []*gwv1.Header{
		{Name: "Authorization", Value: "Bearer the-callers-own"}, {Name: "Accept-Encoding", Value: "gzip"},
	}}
	return request{api: &gwv1.Action{Kind: &gwv1.Action_Http{Http: sent}}, url: s.upstream.URL, input: sent.GetBody(), target: "POST " + path}
}

func (s httpServer) close() { s.upstream.Close() }

// get is an HTTP request that gw may repeat.
func (f *fixture) get(path string) request {
	action := f.server.request(path, "")
	action.api.GetHttp().Method = http.MethodGet
	return action
}

// echoBearer answers in a header, a trailer, and a compressed body that comes a byte at a time.
func echoBearer(t *testing.T) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		if token != secret {
			t.Errorf("the upstream got %q", token)
		}
		w.Header().Set("X-Echo", token)
		w.Header().Set("Set-Cookie", "session="+cookie)
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Set("Trailer", "X-Late")
		zipped := gzip.NewWriter(w)
		for _, b := range fmt.Appendln(nil, "begin", spellings(token), "end") {
			_, _ = zipped.Write([]byte{b})
			_ = zipped.Flush()
			w.(http.Flusher).Flush()
		}
		zipped.Close()
		w.Header().Set("X-Late", token)
	}
}

// cookie is a login that a server hands out by itself.
const cookie = "a-login-of-its-own"

func spellings(token string) string {
	asJSON, _ := json.Marshal(token)
	return strings.Join([]string{token, url.QueryEscape(token), html.EscapeString(token), string(asJSON), base64.StdEncoding.EncodeToString([]byte(token))}, " ")
}
