// Package tunnel passes a TCP connection through untouched. It adds no credential and reads nothing.
package tunnel

import (
	"context"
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
	defer conn.Close()
	netdial.CloseWhenDone(ctx, conn)

	result.Sent, result.Status = true, new(int32(http.StatusOK))
	if err := streams.Head(&gwv1.HttpResponse{Status: http.StatusOK}); err != nil {
		return result, err
	}
	control.Go(func() {
		if err := upload(conn, streams.Input); err != nil {
			fail(err)
		}
	})
	_, err = io.Copy(streams.Output, conn)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return result, err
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
