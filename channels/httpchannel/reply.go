package httpchannel

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"gw/channels"
	"gw/channels/pump"
	"gw/channels/redact"
	gwv1 "gw/proto/gw/v1"
)

// delivery is the reply to an exchange's last attempt, on its way to the caller.
type delivery struct {
	*exchange
	response *http.Response
	// body is the response's, from its start.
	body    io.Reader
	streams channels.Streams
	// rewriter is nil if the reply needs none.
	rewriter Rewriter
	// codings are those of the body, and keys the credentials that it may echo.
	codings []string
	keys    redact.Keys
	watcher *watcher
	// changed is set once the caller's bytes are known to differ from the server's.
	changed bool
}

// relay passes a reply to the caller, without its secrets.
func (x *exchange) relay(response *http.Response, streams channels.Streams) error {
	x.result.Status = new(int32(response.StatusCode))
	if response.StatusCode < http.StatusOK {
		response.Body.Close() // after a 101 it is the connection, which no context ends
		return errors.New("the upstream switched to another protocol, which gw cannot redact")
	}
	codings, err := contentCodings(response.Header["Content-Encoding"])
	if err != nil && x.request.Method != http.MethodHead && response.ContentLength != 0 {
		return fmt.Errorf("%w (Content-Encoding: %s)", err, x.service.redactor.String(strings.Join(response.Header["Content-Encoding"], ", ")))
	}
	dropListed(response.Header, response.Header["Connection"])
	d := &x.reply
	*d = delivery{exchange: x, response: response, body: response.Body, streams: streams, codings: codings, keys: x.sentKeys(response)}
	if rewriter := x.request.Rewriter; rewriter != nil && rewriter.Reads(response.Header.Get("Content-Type")) {
		d.rewriter = rewriter
	}
	if err := d.send(); err != nil {
		return err
	}
	if d.changed {
		dropDigests(response.Trailer)
	}
	x.result.Trailers = x.visibleHeaders(response.Trailer)
	return nil
}

// send chooses the way in which the body is checked.
func (d *delivery) send() error {
	response := d.response
	if d.request.Method == http.MethodHead || response.StatusCode == http.StatusNoContent || response.StatusCode == http.StatusNotModified {
		return d.sendBodyless()
	}
	if size := decoderMemory(d.codings); size > 0 {
		if err := d.streams.Reserve(size); err != nil {
			return err
		}
	}
	if d.rewriter != nil {
		if err := d.spareRewriting(); err != nil {
			return err
		}
	}
	if d.request.Watch != nil {
		if sink := d.request.Watch(response); sink != nil {
			d.watcher = &watcher{sink: sink}
		}
	}
	switch encoded := len(d.codings) > 0; {
	case d.part != nil && isPart(response):
		return d.sendPart()
	case response.StatusCode == http.StatusOK && isFramed(response.Header) && d.request.Rewriter == nil:
		return d.sendMessages()
	case !d.verbatim, d.rewriter != nil:
		return d.sendDecoded(d.body)
	case !encoded, isEncodedPart(response) && d.service.config.allowsRanges():
		return d.sendPlain()
	case isEncodedPart(response):
		return errMargin
	case d.isEvents():
		return d.sendDecoded(d.body) // A secret in an event must not end the stream.
	}
	return d.sendEncoded()
}

// sendBodyless passes on a head that describes a body which is not sent.
func (d *delivery) sendBodyless() error {
	length := d.response.ContentLength
	if d.rewriter != nil && d.request.Method == http.MethodHead || len(d.codings) > 0 && !d.verbatim {
		d.markDecoded()
	}
	if d.changed || d.request.Method != http.MethodHead || len(d.codings) > 0 && !d.isStored() {
		length = -1
	}
	return d.sendHead(length)
}

// sendDecoded passes on a body without its codings, and with no length.
func (d *delivery) sendDecoded(body io.Reader) error {
	decoded, release, err := decode(body, d.codings)
	defer release()
	if err != nil {
		return d.explain(err)
	}
	decoded = d.watched(decoded)
	if d.rewriter != nil {
		decoded, err = d.rewriter.Rewrite(d.response, decoded)
		if err != nil {
			return d.explain(err)
		}
	}
	if len(d.codings) > 0 || d.rewriter != nil {
		d.markDecoded()
	}
	if err := d.sendHead(-1); err != nil {
		return err
	}
	return d.stream(d.redacting(d.streams.Output), decoded)
}

// sendPlain passes on a body that needs no decoding. A small one is redacted before its head is sent, so
// that the head can describe the result.
func (d *delivery) sendPlain() error {
	length, vouched := d.response.ContentLength, hasDigest(d.response.Header)
	body := d.watched(d.body)
	if vouched || 0 <= length && length <= smallReply {
		ahead, err := d.readAhead(body)
		if err != nil {
			return err
		}
		defer ahead.release()
		if ahead.whole {
			return d.sendWhole(ahead.data)
		}
		body = ahead
	}
	if err := d.sendHead(length); err != nil {
		return err
	}
	redacted := d.redacting(d.streams.Output)
	if vouched {
		redacted = d.redacting(writerFunc(func(p []byte) (int, error) {
			if redacted.Changed() {
				return 0, errLateSecret
			}
			return d.streams.Output.Write(p)
		}))
	}
	redacted.KeepLength = length >= 0 || d.response.StatusCode == http.StatusPartialContent
	return d.stream(redacted, body)
}

func (d *delivery) sendWhole(body []byte) error {
	borrowed := channels.Buffers.Get(len(body))
	defer channels.Buffers.Put(borrowed)
	result := bytes.NewBuffer((*borrowed)[:0])
	redacted := d.redacting(result)
	redacted.KeepLength = d.response.StatusCode == http.StatusPartialContent
	_, _ = redacted.Write(body) // A failure shows in the close.
	if err := d.close(redacted); err != nil {
		return err
	}
	if d.changed && redacted.KeepLength {
		dropDigests(d.response.Header)
	} else if d.changed {
		d.markChanged()
	}
	length := d.response.ContentLength
	if length >= 0 {
		length = int64(result.Len())
	}
	if err := d.sendHead(length); err != nil || result.Len() == 0 {
		return err
	}
	_, err := d.streams.Output.Write(result.Bytes())
	return err
}

var errLateSecret = errors.New("the reply holds a secret, which cannot be replaced now that its checksum or its first compressed bytes have been sent; " +
	"fetch it without compression, or with `gw http`")

func (d *delivery) redacting(dst io.Writer) *redact.Writer {
	return d.service.redactor.NewWriter(dst, d.keys)
}

// stream copies all of body, and ends redacted.
func (d *delivery) stream(redacted *redact.Writer, body io.Reader) error {
	if err := d.copy(redacted, body); err != nil {
		return err
	}
	return d.close(redacted)
}

func (d *delivery) copy(dst io.Writer, body io.Reader) error {
	readErr, writeErr := pump.Copy(dst, body, !d.isEvents() && !d.streams.Narrow, d.control)
	if writeErr == nil && readErr != nil {
		return d.explain(readErr)
	}
	return writeErr
}

// close ends the redaction of a body that was read to its end.
func (d *delivery) close(redacted *redact.Writer) (err error) {
	// Such a body ends where its connection does, so a break looks like its end.
	if r := d.response; r.ProtoMajor == 1 && r.ContentLength < 0 && len(r.TransferEncoding) == 0 {
		err = redacted.CloseUnsure()
	} else {
		err = redacted.Close()
	}
	d.changed = d.changed || redacted.Changed()
	return err
}

func (d *delivery) isEvents() bool {
	return channels.IsEvents(d.response.Header.Get("Content-Type"))
}

// sentKeys are the credentials that a reply's body may echo. An AWS signature is one, as it lets anyone
// repeat its request for some minutes. S3 echoes it only in errors, so its downloads are searched once.
func (x *exchange) sentKeys(response *http.Response) redact.Keys {
	if x.signature == "" || x.service.signer.s3 && response.StatusCode < http.StatusMultipleChoices {
		return x.credential.keys
	}
	return append(slices.Clip(x.credential.keys), redact.NewKey(x.signature))
}

// watched shows a decoded body to Request.Watch as it is read.
func (d *delivery) watched(decoded io.Reader) io.Reader {
	if d.watcher == nil {
		return decoded
	}
	d.watcher.at = 0
	return io.TeeReader(decoded, d.watcher)
}

// watcher gives its sink each byte once, though a body may be decoded again from its start.
type watcher struct {
	sink      io.Writer
	at, shown int
}

func (w *watcher) Write(p []byte) (int, error) {
	fresh := p[min(len(p), w.shown-w.at):]
	w.at += len(p)
	w.shown = max(w.shown, w.at)
	_, err := w.sink.Write(fresh)
	return len(p), err
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// sendHead sends the status and headers. length is the body's, or -1.
func (d *delivery) sendHead(length int64) error {
	d.settleHeaders(length)
	return d.streams.Head(&gwv1.HttpResponse{Status: int32(d.response.StatusCode), Headers: d.visibleHeaders(d.response.Header)})
}
