package httpchannel

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"gw/channels"
	gwv1 "gw/proto/gw/v1"
)

// exchange is one action: its attempts, and then the reply to the last.
type exchange struct {
	service   *Service
	request   *Request
	control   channels.Control
	payload   payload
	transport *http.Transport
	result    channels.Result
	// own is the service with the request's Redactor, if it has one.
	own      Service
	reply    delivery
	verbatim bool
	// part is the range that the caller asked for, if a wider one is fetched.
	part *byteRange

	// These belong to the latest attempt.
	attempt    *attempt
	unwatch    func() bool
	credential *credential
	signature  string
	location   []string
	// refusal is why it was not made.
	refusal error
}

type exchangeKey struct{}

func (x *exchange) run(ctx context.Context, streams channels.Streams) error {
	if streams.Reserve == nil {
		streams.Reserve = func(int) error { return nil }
	}
	socket, messages := x.request.Socket, streams.Input
	if socket != nil || x.request.SPDY {
		streams.Input = nil // A handshake has no body.
	}
	if streams.Input != nil && x.service.signer == nil {
		streams.Input = refuseOverride(x.request, streams.Input)
	}
	x.verbatim = streams.Verbatim
	if x.verbatim && streams.Input == nil {
		x.part = x.rangeToWiden()
	}
	dialogue := isFramed(x.request.Header)
	if err := x.payload.load(streams, dialogue); err != nil {
		return err
	}
	if signer := x.service.signer; signer != nil {
		request, err := signer.adapt(x.request, &x.payload)
		if err != nil {
			return err
		}
		x.request = request
	} else if dialogue && x.payload.size < 0 {
		x.payload.awaitEnd(x.control)
	}
	x.transport = x.service.pool.take(x.payload.large(), streams.Narrow)
	defer x.service.pool.put(x.transport, streams.Narrow)
	defer x.endAttempt()
	if socket != nil {
		streams.Input = messages
		return x.runSocket(ctx, socket, streams)
	}
	if x.request.SPDY {
		streams.Input = messages
		return x.runSPDY(ctx, streams)
	}
	response, err := x.send(ctx)
	if err != nil {
		return err
	}
	return x.finish(response, streams)
}

// send makes the attempts, and returns the reply to the last.
func (x *exchange) send(ctx context.Context) (*http.Response, error) {
	// The retrying client gets a stub with no path or header, so that it cannot log, quote or forward
	// a credential. try builds the real request.
	stub := (&http.Request{Method: x.request.Method, URL: x.service.config.base, Header: http.Header{}}).WithContext(context.WithValue(ctx, exchangeKey{}, x))
	response, err := x.service.client.Do(&retryablehttp.Request{Request: stub})
	if x.refusal != nil {
		return nil, x.refusal
	}
	if err != nil {
		return nil, x.explain(err)
	}
	if x.location != nil {
		response.Header["Location"] = x.location
	}
	return response, nil
}

// finish passes a reply to the caller, and closes it.
func (x *exchange) finish(response *http.Response, streams channels.Streams) error {
	if err := x.relay(response, streams); err != nil {
		x.control.Go(func() { response.Body.Close() }) // This can wait for a stalled HTTP/2 connection
		return err
	}
	x.endAttempt()
	response.Body.Close()
	return nil
}

// attemptTripper is the retrying client's transport. It has no CloseIdleConnections, which that
// client would call on everyone's connections whenever one request gives up.
type attemptTripper struct{}

func (attemptTripper) RoundTrip(stub *http.Request) (*http.Response, error) {
	ctx := stub.Context()
	return ctx.Value(exchangeKey{}).(*exchange).try(ctx)
}

func (x *exchange) try(ctx context.Context) (*http.Response, error) {
	x.endAttempt()
	request, err := x.begin(ctx)
	if err != nil {
		if e, ok := errors.AsType[*gwv1.Error](err); ok && e.Reason == gwv1.Reason_REASON_SECRET_MISSING {
			err = &gwv1.Error{Reason: e.Reason, Message: e.Message, Sent: x.result.Sent}
		}
		x.refusal = err
		return nil, err
	}
	x.result.Attempts++
	response, err := x.service.pool.roundTrip(x.transport, request)
	if err != nil {
		if cause := context.Cause(request.Context()); cause != nil {
			err = cause
		}
		x.endAttempt()
		return nil, err
	}
	// A client that sees no Location follows no redirect, and does not fail on one that it cannot parse.
	x.location = response.Header["Location"]
	delete(response.Header, "Location")
	return response, nil
}

// obtainCredential checks the run, and returns the credential for the next attempt.
func (x *exchange) obtainCredential(ctx context.Context) (*credential, error) {
	if err := x.control.Check(); err != nil {
		return nil, err
	}
	service := x.service
	if x.result.Attempts > 0 && service.pool.closed.Load() {
		return nil, channels.ErrReplaced
	}
	if service.tokens == nil {
		return service.fixed, nil
	}
	if fresh := service.tokens.fresh(); fresh != nil {
		return fresh, nil
	}
	token, err := service.tokens.await(ctx)
	if err != nil {
		return nil, err
	}
	// That can take a while, so everything is checked again.
	if service.pool.closed.Load() {
		return nil, channels.ErrReplaced
	}
	return token, x.control.Check()
}

// begin builds an attempt's request.
func (x *exchange) begin(ctx context.Context) (_ *http.Request, err error) {
	x.credential, err = x.obtainCredential(ctx)
	if err != nil {
		return nil, err
	}
	x.credential = x.credential.with(x.request.Issued)
	base := x.service.config.base
	path, query, hasQuery := strings.Cut(x.request.Target, "?")
	request := http.Request{
		Method: x.request.Method,
		// net/url sends an opaque path byte for byte.
		URL:           &url.URL{Scheme: base.Scheme, Host: base.Host, Opaque: x.service.prefix + path, RawQuery: query, ForceQuery: hasQuery},
		Header:        x.header(),
		ContentLength: x.payload.size,
	}
	x.credential.addTo(&request)
	if x.service.signer != nil {
		if err := x.service.signer.sign(ctx, request, time.Now()); err != nil {
			return nil, err
		}
		_, x.signature, _ = strings.Cut(request.Header.Get("Authorization"), "Signature=")
	}

	attemptCtx, a := newAttempt(ctx, x.payload.large(), x.control)
	x.attempt, a.cleartext = a, x.service.pool == x.service.cleartext
	if x.payload.stream != nil {
		a.upload = x.payload.newUpload(x.control)
		request.Body = a.upload
		// A client certificate allows renegotiation, whose messages must not be held.
		a.mayGather = x.payload.mayBatch && x.service.config.ClientKeySecret == ""
	} else if x.payload.size > 0 {
		request.Body = io.NopCloser(x.payload.reader())
		if x.payload.undeclared {
			request.ContentLength = -1
		}
	}
	if request.Body != nil {
		// While the transport is blocked on a body, it does not notice that the context has ended.
		x.unwatch = context.AfterFunc(ctx, func() { x.control.Contain(a.stop) })
	}
	return request.WithContext(attemptCtx), nil
}

var (
	acceptGzip     = []string{"gzip"}
	acceptIdentity = []string{"identity"}
	ownUserAgent   = []string{"gw"}
)

func (x *exchange) header() http.Header {
	header := make(http.Header, len(x.request.Header)+3)
	header["User-Agent"] = ownUserAgent
	maps.Copy(header, x.request.Header)
	if x.request.Rewriter != nil { // A part cannot be rewritten, so the only range is the one whose reply gw checks.
		maps.DeleteFunc(header, func(name string, _ []string) bool { return isRangeHeader(foldName(name)) })
	}
	if x.part != nil {
		header.Set("Range", x.part.widen(x.credential))
		if x.request.ifRange != "" {
			header.Set("If-Range", x.request.ifRange)
		}
	}
	switch {
	// Lengths and offsets must be those of the bytes that the caller gets.
	case header["Range"] != nil, !x.verbatim && (x.request.Method == http.MethodHead || x.service.signer != nil):
		header["Accept-Encoding"] = acceptIdentity
	case !x.verbatim:
		header["Accept-Encoding"] = acceptGzip
	case x.request.acceptEncoding != "":
		header["Accept-Encoding"] = []string{decodable(x.request.acceptEncoding)}
	}
	return header
}

func (x *exchange) endAttempt() {
	if x.attempt == nil {
		return
	}
	if x.unwatch != nil {
		x.unwatch()
	}
	x.attempt.stop()
	x.result.Sent = x.result.Sent || x.attempt.sent()
	x.attempt, x.unwatch = nil, nil
}
