package httpchannel

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"gw/channels"
)

func TestTargetLeavesByteForByte(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		config := upstream(t, http2, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.ProtoMajor == 2, r.RequestURI) })
		config.URL += "/v%2F1/"
		service := open(t, config)
		for _, target := range []string{"/", "/group%2Fproject", "/a%2fb|c{d}", "/a?x=1&x=2&y=%20+;z", "/a?", "/a//b", "/%41"} {
			call{target: target}.on(service).want(t, 200, fmt.Sprint(http2, "/v%2F1"+target))
		}
	})
}

func TestPrepareRefuses(t *testing.T) {
	config := Config{Auth: Query, Param: "key"}
	for _, test := range []struct{ method, target, header, want string }{
		{"GET", "a", "", "one slash"},
		{"GET", "//other.example/", "", "one slash"},
		{"GET", "/a%2f..%2fb c", "", "percent-encode"},
		{"GET", "/a#b", "", "percent-encode"},
		{"GET", "/?a=\r\n", "", "percent-encode"},
		{"POST", "/?a=1&%5Fmethod=DELETE", "", "_method"},
		{"GET", "/?a=1;key=mine", "", "semicolon"},
		{"GET", "/", "X-A: 1\r\nX-B: 2", "line break"},
		{"GET", "/", "X A: 1", "name"},
		{"GET", "/", "X-A: " + strings.Repeat("a", maxHeaderSize), "128 KiB"},
		{"PUT", "/", "X-Amz-Copy-Source: /payroll/a", "copies = true"},
		{"PUT", "/?x-amz-copy-source=payroll/a", "", "copies = true"},
	} {
		headers := fields()
		if test.header != "" {
			headers = fields(test.header)
		}
		_, err := config.Prepare(test.method, test.target, headers)
		wantError(t, err, test.want)
	}
	config.Copies = true
	_, err := config.Prepare("PUT", "/", fields("X-Amz-Copy-Source: /a/b"))
	must(t, err)
}

func TestCallerCannotSetWhatGwOwns(t *testing.T) {
	config := upstream(t, false, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, slices.Sorted(maps.Keys(r.Header)), r.Header["Accept"], r.Header["Accept-Encoding"], r.Header.Get("X-Api-Key") == secret, strings.HasPrefix(r.Host, "127."))
	})
	config.Auth, config.Header = Header, "x-api-key"
	var headers []string
	for name := range strings.FieldsSeq(`Host authorization X-API-KEY X_Api_Key Proxy-Authorization Proxy Upgrade TE Transfer-Encoding Keep-Alive Expect
		Content-Length Accept-Encoding Range If-Range X-HTTP-Method-Override X_HTTP_Method X-Method-Override X-Original-URL X-Rewrite-URL
		X-Forwarded-Host Forwarded X-Hop`) {
		headers = append(headers, name+": mine")
	}
	headers = append(headers, "Connection: X-Hop, X-Api-Key", "Accept: a", "accept: b")
	call{headers: headers}.on(open(t, config)).want(t, 200, "[Accept Accept-Encoding User-Agent X-Api-Key] [a b] [gzip] true true")
}

func TestOnlyAGRPCCallAsksForTrailers(t *testing.T) {
	service := open(t, upstream(t, true, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header["Te"]) }))
	call{headers: []string{"Content-Type: application/grpc+proto", "TE: trailers"}}.on(service).want(t, 200, "[trailers]")
	call{headers: []string{"Content-Type: text/plain", "TE: gzip"}}.on(service).want(t, 200, "[]")
}

func TestFixedCredentials(t *testing.T) {
	for _, test := range []struct {
		config              Config
		value, target, want string
	}{
		{Config{}, secret, "/", "/ Bearer " + secret},
		{Config{Auth: Header, Header: "Authorization", Prefix: "Token "}, secret, "/", "/ Token " + secret},
		{Config{Auth: Basic, Username: "Aladdin"}, "open sesame", "/", "/ Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="},
		{Config{Auth: Basic}, "Aladdin:open sesame", "/", "/ Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="},
		{Config{Auth: Query, Param: "api_key"}, "a+b/c&d=12345", "/", "/?api_key=a%2Bb%2Fc%26d%3D12345 "},
		{Config{Auth: Query, Param: "key"}, secret, "/?key=mine&a=1&%6Bey=2&KEY[]=3&keys=4", "/?a=1&keys=4&key=" + secret + " "},
		{Config{Auth: None}, "", "/", "/ "},
	} {
		seen := make(chan string, 1)
		server := upstream(t, false, func(w http.ResponseWriter, r *http.Request) {
			seen <- r.RequestURI + " " + r.Header.Get("Authorization")
			_, password, _ := r.BasicAuth()
			fmt.Fprint(w, r.RequestURI, r.Header.Get("Authorization"), password)
		})
		config := test.config
		if config.URL, config.CAFile = server.URL, server.CAFile; test.value != "" {
			config.Secret = "token"
		}
		r := call{target: test.target}.on(openWith(t, config, Options{Secrets: channels.Secrets{"token": []byte(test.value)}}))
		must(t, r.err)
		if got := <-seen; got != test.want {
			t.Errorf("the upstream saw %q, want %q", got, test.want)
		}
		for _, leak := range []string{secret, "sesame", "QWxhZGRpbj", "12345"} {
			if strings.Contains(r.body, leak) {
				t.Errorf("the echo %q holds %q", r.body, leak)
			}
		}
	}
}

func TestBodiesArriveWhole(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		service := open(t, upstream(t, http2, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			fmt.Fprint(w, r.ContentLength, sha256.Sum256(body))
		}))
		for _, size := range []int{1, smallBody, smallBody + 1, 3 << 20} {
			text := strings.Repeat("0123456789a", size)[:size]
			sum := sha256.Sum256([]byte(text))
			call{method: "PUT", text: text}.on(service).want(t, 200, fmt.Sprint(size, sum))
			call{method: "PUT", input: strings.NewReader(text), size: int64(size)}.on(service).want(t, 200, fmt.Sprint(size, sum))
			call{method: "PUT", input: iotest.DataErrReader(strings.NewReader(text))}.on(service).want(t, 200, fmt.Sprint(-1, sum))
		}
		call{method: "POST", input: strings.NewReader("")}.on(service).want(t, 200, fmt.Sprint(0, sha256.Sum256(nil)))
	})
}

// The pieces of a long upload are joined, but none waits for a caller that has paused.
func TestPausedUploadHasArrivedSoFar(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		service := open(t, upstream(t, http2, func(w http.ResponseWriter, r *http.Request) {
			size, _ := strconv.ParseInt(r.URL.RawQuery, 10, 64)
			n, err := io.CopyN(io.Discard, r.Body, size)
			w.Header().Set("Connection", "close")
			fmt.Fprint(w, n, err)
		}))
		for _, size := range []int64{300 << 10, 1 << 20, 1<<20 + 1, 1<<20 + 40<<10} {
			for _, declared := range []int64{-1, 2 * size} {
				call{method: "PUT", target: fmt.Sprint("/?", size), input: stalled(t, size), size: declared}.on(service).want(t, 200, fmt.Sprint(size, nil))
			}
		}
	})
}

func TestBytesThatComeWithAnErrorAreNotSent(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		began, got := make(chan struct{}), make(chan []byte, 1)
		service := open(t, upstream(t, http2, func(_ http.ResponseWriter, r *http.Request) {
			close(began)
			body, _ := io.ReadAll(r.Body)
			got <- body
		}))
		last := readerFunc(func(p []byte) (int, error) { <-began; return copy(p, "forbidden"), errors.New("refused") })
		wantError(t, call{method: "PUT", input: io.MultiReader(bytes.NewReader(make([]byte, 1<<20)), last)}.on(service).err, "refused")
		if bytes.Contains(<-got, []byte("forbidden")) {
			t.Error("the upstream got them")
		}
	})
}

func TestBrokenInputIsNeverAWholeBody(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		var whole atomic.Int32
		server := unstarted(t, http2, func(_ http.ResponseWriter, r *http.Request) {
			if _, err := io.Copy(io.Discard, r.Body); err == nil {
				whole.Add(1)
			}
		})
		service := open(t, start(t, server))
		for _, size := range []int64{10, 200_000} {
			for _, gone := range []error{errors.New("caller gone"), io.ErrUnexpectedEOF, fmt.Errorf("wrapped: %w", io.EOF)} {
				for _, declared := range []int64{-1, size, size + 1} {
					r := call{method: "POST", input: io.MultiReader(io.LimitReader(endless, size), iotest.ErrReader(gone)), size: declared}.on(service)
					if !errors.Is(r.err, gone) {
						t.Errorf("%d of %d bytes: got %v, want %v", size, declared, r.err, gone)
					}
				}
			}
			for _, declared := range []int64{size - 1, size + 1} {
				wantError(t, call{method: "POST", input: io.LimitReader(endless, size), size: declared}.on(service).err, "declared")
			}
		}
		service.Close()
		if server.Close(); whole.Load() != 0 {
			t.Errorf("the upstream took %d bodies for whole", whole.Load())
		}
	})
}

func TestEarlyReplyEndsAnUpload(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		service := open(t, upstream(t, http2, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Connection", "close")
			http.Error(w, "too large", http.StatusRequestEntityTooLarge)
		}))
		call{method: "PUT", input: stalled(t, 10)}.on(service).want(t, 413, "too large\n")
	})
}

// stalled is a body whose caller goes quiet after size bytes, for the rest of the test.
func stalled(t *testing.T, size int64) io.Reader {
	return io.MultiReader(io.LimitReader(endless, size), readerFunc(func([]byte) (int, error) {
		<-t.Context().Done()
		return 0, t.Context().Err()
	}))
}
