package main

import (
	"bytes"
	"compress/gzip"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	credential = "bench_9fK2xQ7LmW4zR8vT1yB6nC3dH5jP0sGaUeYo"
	smallReply = 1 << 10
	largeReply = 64 << 10
	eventGap   = 2 * time.Millisecond
)

// jsonText is n bytes like an API's reply.
func jsonText(n int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	var text []byte
	for len(text) < n {
		text = fmt.Appendf(text, `{"id":%d,"sha":"%016x%016x","url":"https://api.example.com/repos/acme/site/issues/%d","title":"Retry the upload when the queue is full","open":true},`,
			random.Uint32(), random.Uint64(), random.Uint64(), random.IntN(9999))
	}
	return text[:n]
}

func repeated(text string, n int) []byte { return bytes.Repeat([]byte(text), n/len(text)+1)[:n] }

// cycle reads a block over and over.
type cycle struct {
	block []byte
	at    int
}

func (c *cycle) Read(p []byte) (int, error) {
	n := copy(p, c.block[c.at:])
	c.at = (c.at + n) % len(c.block)
	return n, nil
}

func fixed(body []byte, header http.Header, delay time.Duration) http.HandlerFunc {
	length := strconv.Itoa(len(body))
	return func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(delay)
		for name, values := range header {
			w.Header()[name] = values
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", length)
		_, _ = w.Write(body)
	}
}

// download repeats a block up to the size in the path.
func download(source func() []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		block := source()
		w.Header().Set("Content-Length", r.PathValue("size"))
		for left, _ := strconv.Atoi(r.PathValue("size")); left > 0 && r.Context().Err() == nil; left -= len(block) {
			_, _ = w.Write(block[:min(left, len(block))])
		}
	}
}

// timedEvents sends as many events as the path says, each with its time, and as much padding as the query says.
func timedEvents(format string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		padding, _ := strconv.Atoi(r.URL.RawQuery)
		format := padded(format, padding)
		for left, _ := strconv.Atoi(r.PathValue("count")); left > 0; left-- {
			fmt.Fprintf(w, format, time.Now().UnixNano())
			w.(http.Flusher).Flush()
			time.Sleep(eventGap)
		}
	}
}

// padded adds text to an event's format, after its time.
func padded(format string, size int) string {
	return strings.Replace(format, "%19d", "%19d"+string(repeated("Retry the upload when the queue is full. ", size)), 1)
}

func manyHeaders() http.Header {
	header := http.Header{}
	for i := range 50 {
		header.Set(fmt.Sprint("X-Field-", i), fmt.Sprintf("%016x; region=north; shard=%d", uint64(i+1)*0x9e3779b97f4a7c15, i))
	}
	return header
}

func upstreamRoutes() *http.ServeMux {
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	must(zipper.Write(jsonText(largeReply)))
	check(zipper.Close())
	block := jsonText(1 << 20)
	var hanging, lastGone atomic.Int64

	mux := http.NewServeMux()
	mux.Handle("/small", fixed(block[:smallReply], nil, 0))
	mux.Handle("/any/", fixed(block[:smallReply], nil, 0))
	mux.Handle("/large", fixed(block[:largeReply], nil, 0))
	mux.Handle("/slow", fixed(block[:smallReply], nil, 50*time.Millisecond))
	mux.Handle("/headers", fixed(block[:smallReply], manyHeaders(), 0))
	mux.Handle("/gzip", fixed(zipped.Bytes(), http.Header{"Content-Encoding": {"gzip"}}, 0))
	mux.Handle("/escapes", fixed(repeated(`{"html":"\u003ca href=\"https:\/\/example.com\/?q=a%20b%2Fc\u0026amp;p=2\"\u003ecaf\u00e9\u003c\/a\u003e\n\t"},`, largeReply), nil, 0))
	mux.Handle("/near-misses", fixed(repeated(credential[:len(credential)-1]+"! ", largeReply), nil, 0))
	mux.Handle("/down/{size}", download(func() []byte { return block }))
	mux.Handle("/program/{size}", download(sync.OnceValue(func() []byte {
		// Without the credential, whose redaction would change the size.
		return bytes.ReplaceAll(must(os.ReadFile(must(os.Executable()))), []byte(credential), nil)
	})))
	mux.Handle("/escaped/{size}", download(sync.OnceValue(func() []byte {
		return repeated(strings.ReplaceAll(fmt.Sprintf(" % x", credential[:len(credential)-1]), " ", "%"), 1<<20)
	})))
	mux.Handle("/nested/{size}", download(sync.OnceValue(func() []byte { return repeated("%5C&&%25", 1<<20) })))
	mux.Handle("/list/{kind}/{blocks}", serveList(listBlock()))
	mux.HandleFunc("/up/{size}", func(w http.ResponseWriter, r *http.Request) {
		if n, err := io.Copy(io.Discard, r.Body); err != nil || fmt.Sprint(n) != r.PathValue("size") {
			w.WriteHeader(http.StatusBadRequest)
		}
	})
	mux.Handle("/events/{count}", timedEvents(eventFormat))
	for _, service := range []string{"/model", "/plain"} {
		mux.Handle(service+"/events/{count}/messages", timedEvents(modelEventFormat))
		mux.HandleFunc(service+"/messages", answerPrompt)
	}
	mux.Handle(grpcService, grpcServer(block))
	mux.HandleFunc("/socket", echoSocket)
	mux.HandleFunc("/hang", func(_ http.ResponseWriter, r *http.Request) {
		hanging.Add(1)
		<-r.Context().Done()
		lastGone.Store(time.Now().UnixNano())
		hanging.Add(-1)
	})
	mux.HandleFunc("/hanging", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, hangingFormat, hanging.Load(), lastGone.Load())
	})
	return mux
}

// These have a fixed width, so that a reply's size can be checked. The long number is a time.
const (
	eventFormat   = "data: %19d\n\n"
	hangingFormat = "%9d %19d"
)

// serveUpstream is an HTTPS API that wants the credential. It writes its certificate and prints its URL.
func serveUpstream(caFile string, http2 bool) error {
	routes := upstreamRoutes()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer "+credential:
			w.WriteHeader(http.StatusUnauthorized)
		case http2 && r.ProtoMajor != 2:
			w.WriteHeader(http.StatusHTTPVersionNotSupported)
		default:
			routes.ServeHTTP(w, r)
		}
	}))
	server.EnableHTTP2, server.Config.ErrorLog = http2, log.New(io.Discard, "", 0)
	server.StartTLS()
	if err := os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		return err
	}
	fmt.Println(server.URL)
	select {}
}
