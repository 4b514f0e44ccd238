package httpchannel

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
)

func TestACutActionLeavesNoHandshakeBehind(t *testing.T) {
	ctx, expire := context.WithCancelCause(t.Context())
	closed := make(chan struct{})
	service := open(t, Config{Secret: "token", URL: "https://" + listen(t, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		expire(errExpired)
		_, _ = io.Copy(io.Discard, conn)
		close(closed)
	})})
	service.pool.shared.TLSHandshakeTimeout = 0
	call{ctx: ctx}.on(service)
	select {
	case <-closed:
	case <-time.After(time.Minute):
		t.Error("the connection stays open")
	}
}

func TestANarrowActionOffersASmallWindow(t *testing.T) {
	windows := make(chan uint32, 1)
	service := open(t, frameUpstream(t, func(framer *http2.Framer, frame http2.Frame) {
		if settings, ok := frame.(*http2.SettingsFrame); ok && !settings.IsAck() {
			window, _ := settings.Value(http2.SettingInitialWindowSize)
			windows <- window
		} else if frame.Header().Type == http2.FrameHeaders {
			_ = framer.WriteRSTStream(frame.Header().StreamID, http2.ErrCodeInternal)
		}
	}))
	for _, c := range []call{{method: "POST"}, {method: "POST", narrow: true}, {method: "PUT", narrow: true, input: endless}} {
		c.on(service)
		if window := <-windows; (window == narrowWindow) != c.narrow {
			t.Errorf("narrow is %v, and the window %d", c.narrow, window)
		}
	}
}

func TestLargeBuffersAreReservedFirst(t *testing.T) {
	config := upstream(t, false, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", r.URL.Path[1:])
		_, _ = io.WriteString(w, "body")
	})
	config.Auth, config.AccessKeyID, config.Region, config.AWSService = AWSSigV4, "AKID", "eu-west-1", "sts"
	service, errNoRoom, large := open(t, config), errors.New("no room"), strings.Repeat("x", 1<<20)
	for want, c := range map[int]call{
		0:               {method: "POST", input: strings.NewReader("small")},
		maxBrotliWindow: {target: "/br"},
		maxZstdWindow:   {target: "/zstd"},
		len(large):      {method: "POST", input: strings.NewReader(large), size: int64(len(large))},
		maxHashedBody:   {method: "POST", input: strings.NewReader(large)},
	} {
		reserved := 0
		c.reserve = func(size int) error { reserved += size; return errNoRoom }
		if r := c.on(service); reserved != want || errors.Is(r.err, errNoRoom) != (want > 0) {
			t.Errorf("reserved %d bytes, want %d; error %v", reserved, want, r.err)
		}
	}
}
