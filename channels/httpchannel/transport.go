package httpchannel

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"gw/channels"
	"gw/channels/netdial"
)

const maxReplyHeaderSize = 256 << 10

func newTransport(config *Config, options Options) (*http.Transport, error) {
	trust, err := newTLSConfig(config, options)
	if err != nil {
		return nil, err
	}
	var via *url.URL
	if config.Proxy != "" {
		via, err = netdial.ParseProxy(config.Proxy)
		if err != nil {
			return nil, err
		}
	}
	if config.ProxySecret != "" {
		user, password, _ := strings.Cut(options.text(config.ProxySecret), ":")
		via.User = url.UserPassword(user, password)
		options.Redactor.Add(basicCredential(user, password).values()...)
	}
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			var conn *wire
			// The transport dials in a goroutine of its own, for whichever action needs a connection next.
			err := channels.Catch(func() (err error) {
				conn, err = dial(ctx, address, via, config.base.Scheme == "https")
				return err
			})
			if err != nil {
				return nil, &dialError{err}
			}
			return conn, nil
		},
		TLSClientConfig:        trust,
		TLSHandshakeTimeout:    15 * time.Second,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,             // every coding is decoded in one place, before redaction
		IdleConnTimeout:        55 * time.Second, // before the usual load balancer does, so that no POST meets a closing connection
		MaxResponseHeaderBytes: maxReplyHeaderSize,
		HTTP2: &http.HTTP2Config{
			MaxReceiveBufferPerStream: 2 << 20,
			MaxReadFrameSize:          64 << 10, // Each connection keeps a buffer of this size.
			SendPingTimeout:           30 * time.Second,
			WriteByteTimeout:          time.Minute,
		},
	}, nil
}

// dial connects for the transport. net/http would go on dialling and shaking hands after its request has
// ended, so a run that cancels in a loop could hold any number of sockets. The attempt stops both.
func dial(ctx context.Context, address string, via *url.URL, secure bool) (*wire, error) {
	a, _ := ctx.Value(attemptKey{}).(*attempt) // A token request has none.
	if a != nil {
		ctx = a.dialContext(ctx)
	}
	conn, err := netdial.Dial(ctx, address, via)
	if err != nil {
		return nil, err
	}
	w := newWire(conn)
	if a != nil && secure {
		a.beginHandshake(netdial.CloseWhenDone(ctx, w))
	}
	return w, nil
}

// dialError means that no connection was made.
type dialError struct{ error }

func (e *dialError) Unwrap() error { return e.error }
