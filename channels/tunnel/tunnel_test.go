package tunnel

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"go.uber.org/goleak"

	"gw/channels"
	"gw/channels/netdial"
	gwv1 "gw/proto/gw/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type control struct {
	channels.Guard
	err error
}

func (l control) Check() error                         { return l.err }
func (control) Deadline() (time.Time, <-chan struct{}) { return time.Time{}, nil }

// listen serves one connection.
func listen(t *testing.T, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			serve(conn)
		}
	}()
	return listener.Addr().String()
}

func streams(input io.Reader, output io.Writer) channels.Streams {
	return channels.Streams{Input: input, InputSize: -1, Output: output, Head: func(head *gwv1.HttpResponse) error {
		_, err := io.WriteString(output, http.StatusText(int(head.GetStatus()))+" ")
		return err
	}}
}

func answerAtEOF(conn net.Conn) {
	all, _ := io.ReadAll(conn)
	_, _ = conn.Write(all)
}

func TestBothWaysWithHalfClose(t *testing.T) {
	var output bytes.Buffer
	sent := strings.Repeat("\x00\xffdata", 200_000)
	result, err := Do(t.Context(), listen(t, answerAtEOF), false, nil, streams(strings.NewReader(sent), &output), control{})
	if err != nil || output.String() != "OK "+sent || !result.Sent || *result.Status != 200 {
		t.Errorf("got %d bytes, %+v, %v", output.Len(), result, err)
	}
}

func TestThroughAProxy(t *testing.T) {
	via, err := netdial.ParseProxy(listen(t, func(conn net.Conn) {
		if request, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"+request.RequestURI+" speaks first ")
			answerAtEOF(conn)
		}
	}))
	if err != nil {
		t.Fatal(err)
	}
	var output bytes.Buffer
	_, err = Do(t.Context(), "far.invalid:22", false, via, streams(strings.NewReader("hello"), &output), control{})
	if err != nil || output.String() != "OK far.invalid:22 speaks first hello" {
		t.Errorf("got %q, %v", &output, err)
	}
}

func TestEndingCutsTheConnection(t *testing.T) {
	ended := errors.New("ended")
	ctx, expire := context.WithCancelCause(t.Context())
	closed := make(chan struct{})
	address := listen(t, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		expire(ended)
		_, _ = io.Copy(io.Discard, conn)
		close(closed)
	})
	quiet, caller := io.Pipe()
	defer caller.Close()
	if _, err := Do(ctx, address, false, nil, streams(io.MultiReader(strings.NewReader("x"), quiet), io.Discard), control{}); !errors.Is(err, ended) {
		t.Errorf("got %v", err)
	}
	<-closed

	if _, err := Do(t.Context(), listen(t, answerAtEOF), false, nil, streams(iotest.ErrReader(ended), io.Discard), control{}); !errors.Is(err, ended) {
		t.Errorf("a broken input gives %v", err)
	}
	if result, err := Do(t.Context(), address, false, nil, streams(nil, io.Discard), control{err: ended}); !errors.Is(err, ended) || result.Sent {
		t.Errorf("an ended run gives %+v, %v", result, err)
	}
}

func TestGuardChecksWhatANameResolvesTo(t *testing.T) {
	address := listen(t, func(net.Conn) { t.Error("the guarded tunnel connected") })
	for _, via := range []*url.URL{nil, {Scheme: "http", Host: address}} {
		result, err := Do(t.Context(), strings.Replace(address, "127.0.0.1", "localhost", 1), true, via, streams(nil, io.Discard), control{})
		if !errors.Is(err, ErrGuarded) || result.Sent {
			t.Errorf("got %+v, %v", result, err)
		}
	}
}

// vet only reads an address: nothing is dialled here.
func TestGuardedAddresses(t *testing.T) {
	for ip := range strings.FieldsSeq(`127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254
		100.64.0.1 100.127.255.255 168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
		:: ::1 fe80::1%eth0 fec0::1 fc00::1 fd00:ec2::254 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 ::ffff:0:10.0.0.1
		64:ff9b::169.254.169.254 64:ff9b:1::1 2002:7f00:1:: 2002:c0a8:101::1 2001:0:1:2::3 a-name`) {
		if err := vet(net.JoinHostPort(ip, "443")); !errors.Is(err, ErrGuarded) {
			t.Errorf("%s is let through", ip)
		}
	}
	for ip := range strings.FieldsSeq("203.0.113.7 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:203.0.113.7 64:ff9b::203.0.113.7 2002:cb00:7107::1") {
		if err := vet(net.JoinHostPort(ip, "443")); err != nil {
			t.Error(err)
		}
	}
}

type panickingReader struct{}

func (panickingReader) Read([]byte) (int, error) { panic("injected") }

func TestAPanicEndsOnlyItsTunnel(t *testing.T) {
	ctx, cut := context.WithCancelCause(t.Context())
	defer cut(nil)
	_, err := Do(ctx, listen(t, answerAtEOF), false, nil, streams(panickingReader{}, io.Discard), control{Guard: channels.Guard(cut)})
	if err == nil || !strings.Contains(err.Error(), "panickingReader") {
		t.Errorf("got %v", err)
	}
}

func TestACallerThatLeavesResetsTheFarEnd(t *testing.T) {
	ending := make(chan error, 1)
	address := listen(t, func(conn net.Conn) {
		_, err := io.Copy(io.Discard, conn)
		ending <- err
	})
	input := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrClosedPipe))
	_, err := Do(t.Context(), address, false, nil, streams(input, io.Discard), control{})
	if gwv1.ReasonOf(err) != gwv1.Reason_REASON_CANCELLED {
		t.Errorf("got %v", err)
	}
	if <-ending == nil {
		t.Error("the far end saw a clean end")
	}
}
