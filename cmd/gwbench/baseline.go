package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"sync"
)

const copyBuffer = 32 << 10

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte  { return p.pool.Get().(*[copyBuffer]byte)[:] }
func (p *bufferPool) Put(b []byte) { p.pool.Put((*[copyBuffer]byte)(b)) }

// pooled keeps a connection for every caller. It trusts the certificates in caFile, if one is named.
func pooled(caFile string) *http.Transport {
	roots := x509.NewCertPool()
	if caFile != "" {
		roots.AppendCertsFromPEM(must(os.ReadFile(caFile)))
	}
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: 1 << 14}
}

// proxyKind is the plain proxy, or a variation of it.
type proxyKind string

const (
	plainProxy     proxyKind = "plain"
	pooledProxy    proxyKind = "pooled"
	recordingProxy proxyKind = "recording"
)

// serveBaseline is the plain proxy: it speaks TLS on both sides, adds the credential, and checks, redacts and records nothing.
func serveBaseline(caFile, upstream string, kind proxyKind, dir string) error {
	return catch(func() {
		origin, transport := must(url.Parse(upstream)), pooled(caFile)
		transport.ForceAttemptHTTP2 = true
		proxy := &httputil.ReverseProxy{
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(origin)
				r.Out.Header.Set("Authorization", "Bearer "+credential)
			},
			Transport: transport,
		}
		var handler http.Handler = proxy
		switch kind {
		case pooledProxy:
			proxy.BufferPool = &bufferPool{sync.Pool{New: func() any { return new([copyBuffer]byte) }}}
		case recordingProxy:
			handler = recording(proxy, dir)
		}
		// It has the upstream's certificate, as every server of httptest does.
		server := httptest.NewUnstartedServer(handler)
		server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0) // Only gRPC's callers ask for HTTP/2.
		server.StartTLS()
		fmt.Println(server.URL)
		select {}
	})
}
