package httpchannel

import (
	"crypto/tls"
	"net"
	"net/http"
	"testing"
)

// It would otherwise wait behind held bytes, which an upstream that has stopped reading never takes.
func TestClosingTLSWhileBytesAreHeldEndsTheConnectionAtOnce(t *testing.T) {
	server := unstarted(t, false, func(http.ResponseWriter, *http.Request) {})
	server.StartTLS()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	must(t, err)
	w := newWire(conn)
	defer w.Close()
	trust := server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	trust.ServerName = "127.0.0.1"
	secure := tls.Client(w, trust)
	must(t, secure.Handshake())
	w.gathered.Hold()
	_ = secure.CloseWrite()
	if w.ctx.Err() == nil {
		t.Error("the connection is still open")
	}
}
