package promises

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
)

var tunnelChannel = &channel{
	name: "tunnel",
	start: func(t *testing.T, arrived func(), handler http.HandlerFunc) server {
		ports := tunnelServer{}
		for _, area := range []string{"open", "other", "private"} {
			ports[area] = listen(t, func(conn *net.TCPConn) {
				arrived()
				serveBare(conn, handler)
			})
		}
		return ports
	},
	lacks: lacks{
		credentials: "a tunnel carries none, and is not redacted",
		approvals:   "no rule asks about a tunnel",
		requestIDs:  "gw reads nothing in a tunnel",
		queries:     "gw reads nothing in a tunnel",
		reasons:     "an open tunnel has no place for gw's words",
		lateReasons: "an open tunnel has no place for gw's words",
	},
}

// tunnelServer has a port for each area.
type tunnelServer map[string]net.Listener

func (tunnelServer) table() string { return "" }

func (s tunnelServer) rules(p profile) string {
	var list []string
	for area, listener := range s {
		if (slices.Contains(p.allow, everywhere) || slices.Contains(p.allow, area)) && !slices.Contains(p.deny, area) {
			list = append(list, fmt.Sprintf("%q", listener.Addr()))
		}
	}
	return "tunnel = [" + strings.Join(list, ", ") + "]\n"
}

func (s tunnelServer) request(path, input string) request {
	listener, ok := s[strings.Split(path, "/")[1]]
	if !ok {
		listener = s["open"]
	}
	address := listener.Addr().String()
	sent := fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s", path, address, len(input), input)
	return request{address: address, input: sent, target: address}
}

func (s tunnelServer) close() {
	for _, listener := range s {
		listener.Close()
	}
}

// listen serves TCP on loopback until the test ends. It closes each connection when serve returns.
func listen(t *testing.T, serve func(*net.TCPConn)) net.Listener {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			running.Go(func() {
				defer conn.Close()
				defer context.AfterFunc(t.Context(), func() { conn.Close() })()
				serve(conn)
			})
		}
	})
	return listener
}

// serveBare reads one HTTP request, and answers with a body alone. The cause of the request's context
// is the error with which the connection ended.
func serveBare(conn *net.TCPConn, handler http.HandlerFunc) {
	reader := bufio.NewReader(conn)
	r, err := http.ReadRequest(reader)
	if err != nil {
		return
	}
	input, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(input))
	ctx, gone := context.WithCancelCause(context.Background())
	go func() {
		_, err := reader.ReadByte()
		gone(err)
	}()
	defer func() {
		if value := recover(); value == http.ErrAbortHandler { //nolint:errorlint // It is a panic's value.
			_ = conn.SetLinger(0)
		} else if value != nil {
			panic(value)
		}
	}()
	handler(bareWriter{conn}, r.WithContext(ctx))
}

type bareWriter struct{ io.Writer }

func (bareWriter) Header() http.Header { return http.Header{} }
func (bareWriter) WriteHeader(int)     {}
func (bareWriter) Flush()              {}
