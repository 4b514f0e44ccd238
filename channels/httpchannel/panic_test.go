package httpchannel

import (
	"context"
	"io"
	"net/http"
	"testing"

	"golang.org/x/oauth2"
)

func TestAPanicInAnUploadEndsOneActionAndNeverLooksComplete(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		service := open(t, upstream(t, http2, func(_ http.ResponseWriter, r *http.Request) {
			if _, err := io.Copy(io.Discard, r.Body); err == nil && r.Method == http.MethodPut {
				t.Error("the upstream took the body for complete")
			}
		}))
		body := io.MultiReader(io.LimitReader(endless, 1<<20), readerFunc(func([]byte) (int, error) { panic("injected") }))
		wantError(t, call{method: "PUT", input: body}.on(service).err, "panic in")
		call{}.on(service).want(t, 200, "")
	})
}

func TestAPanicInATokenFetchFailsItsActions(t *testing.T) {
	_, service := newProvider(t, "")
	fetch := service.tokens.fetch
	service.tokens.fetch = func(context.Context, *http.Client) (*oauth2.Token, error) { panic(secret) }
	wantNoToken(t, call{}.on(service), "panic in")
	service.tokens.fetch = fetch
	must(t, call{}.on(service).err)
}
