package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func TestAReplyWithoutALengthGainsNone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		fmt.Fprint(w, "short")
	})
	for _, http2 := range []bool{false, true} {
		response, err := f.proxyClient(http2).Get(f.upstream.URL)
		f.must(err)
		body, err := io.ReadAll(response.Body)
		if response.Body.Close(); string(body) != "short" || response.ContentLength != -1 || err != nil {
			t.Errorf("got %q with the length %d, %v", body, response.ContentLength, err)
		}
	}
}

func TestPlaintextGRPCGetsTheCredentialAndIsCutAtTheEnd(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		credential := metadata.ValueFromIncomingContext(stream.Context(), "authorization")
		for message := new(wrapperspb.StringValue); stream.RecvMsg(message) == nil; {
			_ = stream.SendMsg(wrapperspb.String(fmt.Sprint(message.GetValue(), credential))) // The client will miss it.
		}
		return nil
	}))
	go server.Serve(listener) //nolint:errcheck // It ends with Stop.
	defer server.Stop()
	origin := listener.Addr().String()
	f := newFixture(t, nil)
	f.gw.Reload("[profile.default]\nallow = ['api POST /Words/Echo']\n[http.api]\nsecret = 'api-token'\nurl = 'http://" + origin + "'\n")
	client, err := grpc.NewClient("passthrough:"+origin, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			conn, _ := f.connect(origin, f.run.Token)
			return conn, nil
		}))
	f.must(err)
	defer client.Close()

	reply := new(wrapperspb.StringValue)
	if err := client.Invoke(t.Context(), "/Words/Other", reply, reply); status.Code(err) != codes.PermissionDenied {
		t.Errorf("a call that no rule allows: %v", err)
	}
	for range 2 {
		f.must(client.Invoke(t.Context(), "/Words/Echo", wrapperspb.String("one"), reply))
		f.wantText(reply.GetValue(), "one[Bearer [redacted]*")
	}
	stream, err := client.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/Words/Echo")
	f.must(err)
	f.must(stream.SendMsg(wrapperspb.String("two")))
	f.must(stream.RecvMsg(reply))
	// Of this reply, only what fits the client's window can leave.
	unread, err := client.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/Words/Echo")
	f.must(err)
	f.must(unread.SendMsg(wrapperspb.String(strings.Repeat("long ", 600_000))))
	_, err = unread.Header()
	f.must(err)
	f.gw.Expire(f.run.ID)
	if err := unread.RecvMsg(reply); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("the stream that was not read ended with %v", err)
	}
	if err := stream.RecvMsg(reply); status.Code(err) != codes.PermissionDenied || !strings.Contains(err.Error(), "gw: deadline_expired") {
		t.Errorf("the stream ended with %v", err)
	}
}
