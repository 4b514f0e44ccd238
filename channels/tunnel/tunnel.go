// Package tunnel passes a TCP connection through untouched. It adds no credential and reads nothing.
package tunnel

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"

	"gw/channels"
	"gw/channels/netdial"
	gwv1 "gw/proto/gw/v1"
)

// Do connects to address, through the corporate proxy via unless that is nil, and copies both ways
// until the far end has finished. A guarded tunnel reaches only public addresses.
func Do(ctx context.Context, address string, guarded bool, via *url.URL, streams channels.Streams, control channels.Control) (channels.Result, error) {
	var result channels.Result
	if err := control.Check(); err != nil {
		return result, err
	}
	result.Attempts = 1
	dial := netdial.Dial
	if guarded {
		dial = dialPublic
	}
	conn, err := dial(ctx, address, via)
	if err != nil {
		return result, err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	// Until the tunnel has ended cleanly, closing it sends a reset. Otherwise the far end would take
	// part of an upload for the whole.
	socket := socketOf(conn)
	_ = socket.SetLinger(0) // A broken connection shows when it is read.
	defer socket.Close()
	keepOpen := netdial.CloseWhenDone(ctx, socket)

	result.Sent, result.Status = true, new(int32(http.StatusOK))
	if err := streams.Head(&gwv1.HttpResponse{Status: http.StatusOK}); err != nil {
		return result, callerError(err)
	}
	control.Go(func() {
		if err := upload(conn, streams.Input); err != nil {
			fail(callerError(err))
		}
	})
	_, err = io.Copy(callerWriter{streams.Output}, conn)
	if !keepOpen() {
		return result, context.Cause(ctx)
	}
	if err == nil {
		_ = socket.SetLinger(-1)
		conn.Close()
	}
	return result, err
}

// socketOf looks beneath the TLS of an https proxy.
func socketOf(conn net.Conn) *net.TCPConn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*net.TCPConn)
}

// callerError makes a failure of the caller's connection a cancellation, so that the far end is not blamed.
func callerError(err error) error {
	if err == nil || gwv1.ReasonOf(err) != gwv1.Reason_REASON_UNSPECIFIED {
		return err
	}
	return errors.Join(gwv1.Errorf(gwv1.Reason_REASON_CANCELLED, "the caller cancelled or disconnected"), err)
}

type callerWriter struct{ io.Writer }

func (w callerWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	return n, callerError(err)
}

// upload returns only the caller's faults: when the far end stops reading, what it said is still wanted.
func upload(conn net.Conn, input io.Reader) error {
	buf := make([]byte, 32<<10)
	for input != nil {
		n, err := input.Read(buf)
		if _, broken := conn.Write(buf[:n]); broken != nil || err == io.EOF {
			break
		}
		if err != nil {
			return err
		}
	}
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // a broken connection shows on the reading side
	}
	return nil
}
