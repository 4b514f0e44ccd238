package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"sync"

	"gw/channels"
	"gw/gateway/client"
	gwv1 "gw/proto/gw/v1"
)

// api is the upstream, with the plain proxy before it. Each is a process of its own.
type api struct {
	b           *bench
	url, caFile string
	plain       proxy
}

func (b *bench) newAPI(http2 bool) *api {
	a := &api{b: b, caFile: filepath.Join(b.folder(), "ca.pem")}
	a.url, _ = b.announced(b.role("upstream", a.caFile, fmt.Sprint(http2)))
	a.plain = a.newProxy(plainProxy)
	return a
}

// proxy is a process to compare gw with.
type proxy struct {
	door
	url string
	pid int
}

func (a *api) newProxy(kind proxyKind) proxy {
	url, pid := a.b.announced(a.b.role("baseline", a.caFile, a.url, string(kind), a.b.folder()))
	return proxy{a.b.overHTTP(pooled(a.caFile), url, nil), url, pid}
}

// config makes the upstream the service api, with rules to match on every action.
func (a *api) config() string {
	return fmt.Sprintf(`[http.api]
url = %q
ca_file = %q
secret = "api-token"
[profile.default]
allow = ["api GET /**", "api PUT /up/*", "api POST /socket"]
deny = ["api * /private/**"]
`, a.url, a.caFile)
}

// serve starts a gateway that has the config, and gives it the credential.
func (a *api) serve(d *daemon) *daemon {
	d.start().setSecret("api-token", []byte(credential))
	return d
}

func (b *bench) newGateway(http2 bool) (*api, *daemon) {
	a := b.newAPI(http2)
	return a, a.serve(b.newDaemon("", a.config()))
}

// exchange is a request, and the size of its reply.
type exchange struct {
	path   string
	header http.Header
	// upload is the size of a body to PUT.
	upload, reply int64
	// post is a body to POST instead.
	post []byte
	// keyed gives each request a request_id of its own.
	keyed bool
	// watch sees the reply as it arrives.
	watch io.Writer
}

var (
	small       = exchange{path: "/small", reply: smallReply}
	uploadBlock = sync.OnceValue(func() []byte { return jsonText(1 << 20) })
)

func (e exchange) body() (method string, body io.Reader) {
	if e.post != nil {
		return http.MethodPost, bytes.NewReader(e.post)
	}
	if e.upload == 0 {
		return http.MethodGet, nil
	}
	return http.MethodPut, io.LimitReader(&cycle{block: uploadBlock()}, e.upload)
}

func (e exchange) sink(size *counter) io.Writer {
	if e.watch == nil {
		return size
	}
	return io.MultiWriter(size, e.watch)
}

func (e exchange) check(status int, size int64) error {
	return cmp.Or(expect("the status", status, http.StatusOK), expect("the reply's size", size, e.reply))
}

func (e exchange) action() *gwv1.ExecuteRequest {
	method, _ := e.body()
	message := &gwv1.HttpRequest{Service: "api", Method: method, Path: e.path}
	for name, values := range e.header {
		message.Headers = append(message.Headers, &gwv1.Header{Name: name, Value: values[0]})
	}
	request := &gwv1.ExecuteRequest{Action: &gwv1.Action{Kind: &gwv1.Action_Http{Http: message}}}
	if e.keyed {
		request.RequestId = rand.Text()
	}
	return request
}

// door is a way to the upstream.
type door func(exchange) error

func (d door) repeat(e exchange) call { return func(int) error { return d(e) } }

func (r *runner) unary() door {
	return func(e exchange) error {
		r.daemon.admitted.Add(1)
		reply, err := r.Execute(r.daemon.b.ctx, e.action())
		return cmp.Or(err, e.check(int(reply.GetHttp().GetStatus()), int64(len(reply.GetHttp().GetBody()))))
	}
}

func (r *runner) stream() door {
	return func(e exchange) error {
		r.daemon.admitted.Add(1)
		var size counter
		var status int32
		streams := client.Streams{Output: e.sink(&size), Head: func(head *gwv1.HttpResponse) error {
			status = head.GetStatus()
			return nil
		}}
		if _, streams.Input = e.body(); streams.Input != nil {
			streams.InputSize = &e.upload
		}
		_, err := r.Stream(r.daemon.b.ctx, e.action(), streams)
		return cmp.Or(err, e.check(int(status), int64(size)))
	}
}

// proxy is gw's HTTPS proxy, as a tool in the run finds it.
func (r *runner) proxy(a *api) door { return r.proxyFor(a.b, a) }

// proxyFor keeps its connections until scope ends.
func (r *runner) proxyFor(scope *bench, a *api) door {
	return r.daemon.counted(scope.overHTTP(r.proxyTransport(), a.url, nil))
}

// counted is a door at which each exchange is one action.
func (d *daemon) counted(send door) door {
	return func(e exchange) error {
		d.admitted.Add(1)
		return send(e)
	}
}

func (r *runner) proxyTransport() *http.Transport {
	transport := pooled(r.env["NODE_EXTRA_CA_CERTS"])
	transport.Proxy = http.ProxyURL(must(url.Parse(r.env["HTTPS_PROXY"])))
	return transport
}

func (a *api) direct() door {
	return a.b.overHTTP(pooled(a.caFile), a.url, http.Header{"Authorization": {"Bearer " + credential}})
}

var readBuffers = sync.Pool{New: func() any { return new([channels.ChunkSize]byte) }}

func (b *bench) overHTTP(transport *http.Transport, origin string, header http.Header) door {
	// So the plain proxy decodes a gzip reply, as gw does.
	transport.DisableCompression = true
	b.cleanup(transport.CloseIdleConnections)
	return func(e exchange) error {
		method, body := e.body()
		request, err := http.NewRequestWithContext(b.ctx, method, origin+e.path, body)
		if err != nil {
			return err
		}
		request.ContentLength = e.upload + int64(len(e.post))
		maps.Copy(request.Header, header)
		maps.Copy(request.Header, e.header)
		reply, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		buffer := readBuffers.Get().(*[channels.ChunkSize]byte)
		defer readBuffers.Put(buffer)
		var size counter
		_, err = io.CopyBuffer(e.sink(&size), reply.Body, buffer[:])
		return cmp.Or(err, e.check(reply.StatusCode, int64(size)))
	}
}
