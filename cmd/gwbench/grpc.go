package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const grpcService = "/bench.Messages/"

// grpcServer answers a call of the method COUNTxSIZE with that many messages of that size.
func grpcServer(block []byte) *grpc.Server {
	return grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var count, size int
		method, _ := grpc.MethodFromServerStream(stream)
		_, err := fmt.Sscanf(method, grpcService+"%dx%d", &count, &size)
		for err = cmp.Or(err, stream.RecvMsg(new(wrapperspb.BytesValue))); err == nil && count > 0; count-- {
			err = stream.SendMsg(wrapperspb.Bytes(block[:size]))
		}
		return err
	}))
}

// tunnelDialer connects through a run's proxy. grpc-go takes a proxy only from its own environment, and never for loopback.
func (r *runner) tunnelDialer() grpc.DialOption {
	proxy := must(url.Parse(r.env["HTTPS_PROXY"]))
	token, _ := proxy.User.Password()
	return grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", proxy.Host)
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\nProxy-Authorization: Bearer %s\r\n\r\n", address, token)
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // Its body is the tunnel.
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return conn, expect("the status", reply.StatusCode, http.StatusOK)
	})
}

// grpcRow has grpc-go's client, with one connection to each proxy.
func grpcRow(b *bench) {
	a := b.newAPI(true)
	d := a.serve(b.newDaemon("", strings.Replace(a.config(), "allow = [", `allow = ["api POST `+grpcService+`*", `, 1)))
	r := d.newRun()
	connect := func(origin, caFile string, admits uint64, options ...grpc.DialOption) func(count, size int) call {
		options = append(options, grpc.WithTransportCredentials(credentials.NewTLS(pooled(caFile).TLSClientConfig)))
		conn := must(grpc.NewClient("passthrough:///"+strings.TrimPrefix(origin, "https://"), options...))
		b.cleanup(func() { conn.Close() })
		return func(count, size int) call {
			return func(int) error {
				d.admitted.Add(admits)
				return fetchMessages(b.ctx, conn, count, size)
			}
		}
	}
	through, plainly := connect(a.url, r.env["NODE_EXTRA_CA_CERTS"], 1, r.tunnelDialer()), connect(a.plain.url, a.caFile, 0)
	for _, size := range []int{smallReply, 10 * smallReply} {
		count := b.scaled(20_000)
		sides := b.alternate(
			b.load(d.pid, callers, through(1, size)), b.load(a.plain.pid, callers, plainly(1, size)),
			b.once(d.pid, through(count, size)), b.once(a.plain.pid, plainly(count, size)))
		b.report(compared(fmt.Sprintf("%d KiB: unary calls of %d callers", size>>10, callers), perSecond, rate, sides[0], sides[1], target{}))
		b.report(compared("messages of one stream", unit{"/s", 1 / float64(count)}, rate, sides[2], sides[3], target{}))
	}
}

func fetchMessages(ctx context.Context, conn *grpc.ClientConn, count, size int) error {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: count > 1}, fmt.Sprintf("%s%dx%d", grpcService, count, size))
	if err != nil {
		return err
	}
	var message wrapperspb.BytesValue
	received := 0
	for err = stream.SendMsg(wrapperspb.Bytes([]byte("open issues"))); err == nil; received += len(message.GetValue()) {
		message.Reset()
		err = stream.RecvMsg(&message)
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	return expect("the messages' size", received, count*size)
}
