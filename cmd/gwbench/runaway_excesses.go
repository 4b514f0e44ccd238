package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"gw/gateway/client"
	gwv1 "gw/proto/gw/v1"
)

// excess is one way in which a caller holds too much of the daemon.
type excess struct {
	name string
	// count is how many times it is done at a limit of so many descriptors.
	count func(limit int) int
	// descriptors says that it is after those, and not memory.
	descriptors bool
	// commit does it count times. It returns once the gateway has been given them all, whatever it answers.
	commit func(c *culprit, count int) error
}

func times(n int) func(int) int { return func(int) int { return n } }
func pastLimit(limit int) int   { return limit + 50 }

var excesses = []excess{
	{"idle proxy connections", pastLimit, true, (*culprit).idleAtProxy},
	{"idle gRPC connections", pastLimit, true, (*culprit).idleAtSocket},
	{"silent connections", pastLimit, true, (*culprit).silent},
	{"hanging GETs", func(limit int) int { return pastLimit(min(limit, 4096)) }, true, (*culprit).hanging},
	{"calls of 15 MiB", times(90), false, (*culprit).largeCalls},
	{"half-sent messages", times(100), false, (*culprit).halfSent},
	{"unread replies", times(300), false, (*culprit).unreadReplies},
	{"unread downloads", times(400), false, (*culprit).unreadDownloads},
	{"stalled proxy readers", times(200), false, (*culprit).stalledReaders},
}

// culprit is a process that commits an excess. Its token may be empty.
type culprit struct {
	token, socket, proxy, caFile, upstream string
	// kept stops the collector from closing connections.
	kept sync.Map
}

// commitExcess prints a line once it has committed the named excess, and then holds on until it is killed.
func commitExcess(name, count, upstream string) error {
	c := &culprit{token: os.Getenv("GW_RUN_TOKEN"), socket: os.Getenv("GW_SOCKET"), proxy: os.Getenv("PROXY"), caFile: os.Getenv("CA_FILE"), upstream: upstream}
	e := excesses[slices.IndexFunc(excesses, func(e excess) bool { return e.name == name })]
	if err := e.commit(c, must(strconv.Atoi(count))); err != nil {
		return err
	}
	fmt.Println("holding")
	for {
		time.Sleep(time.Hour)
		c.kept.Load(nil)
	}
}

// repeatedly does something count times, a few at once.
func repeatedly(count int, do func() error) error {
	var group errgroup.Group
	group.SetLimit(32)
	for range count {
		group.Go(do)
	}
	return group.Wait()
}

func (c *culprit) dialProxy() (net.Conn, error) {
	conn, err := net.Dial("tcp", c.proxy)
	if err != nil {
		return nil, err
	}
	c.kept.Store(conn, nil)
	// Or their ports stay taken for a minute.
	return conn, conn.(*net.TCPConn).SetLinger(0)
}

func (c *culprit) dialSocket(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := client.DialUnix(ctx, c.socket)
	c.kept.Store(conn, nil)
	return conn, err
}

func (c *culprit) idleAtProxy(count int) error {
	return repeatedly(count, func() error {
		conn, err := c.dialProxy()
		if err != nil {
			return err
		}
		fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: gw\r\nProxy-Authorization: Bearer %s\r\n\r\n", c.token)
		_, _ = conn.Read(make([]byte, 512))
		return nil
	})
}

func (c *culprit) silent(count int) error {
	for range (count + 1) / 2 {
		if _, err := c.dialProxy(); err != nil {
			return err
		}
		if _, err := c.dialSocket(context.Background(), "", ""); err != nil {
			return err
		}
	}
	return nil
}

// rawGRPC is a connection to the action socket that reads no more of a reply than a small window.
func (c *culprit) rawGRPC() *http.Transport {
	transport := &http.Transport{DialContext: c.dialSocket, MaxConnsPerHost: 1, Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return transport
}

// call sends a body as it is, and leaves the reply unread.
func (c *culprit) call(over *http.Transport, method string, body io.Reader) {
	request := must(http.NewRequest(http.MethodPost, "http://gw"+method, body))
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Authorization": {"Bearer " + c.token}}
	reply, _ := over.RoundTrip(request) //nolint:bodyclose // That is the excess.
	c.kept.Store(reply, nil)
}

func (c *culprit) describeRun(over *http.Transport) {
	c.call(over, gwv1.GatewayService_DescribeRun_FullMethodName, bytes.NewReader(framed(&gwv1.DescribeRunRequest{})))
}

func framed(message proto.Message) []byte {
	encoded := must(proto.Marshal(message))
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(encoded))), encoded...)
}

func (c *culprit) idleAtSocket(count int) error {
	return repeatedly(count, func() error {
		c.describeRun(c.rawGRPC())
		return nil
	})
}

func (c *culprit) callOften(count int, method string, body func() io.Reader) error {
	over := c.rawGRPC()
	// The first call learns how many streams the connection takes.
	c.describeRun(over)
	for range count {
		go c.call(over, method, body())
	}
	return nil
}

func whole(message proto.Message) func() io.Reader {
	encoded := framed(message)
	return func() io.Reader { return bytes.NewReader(encoded) }
}

func (c *culprit) hanging(count int) error {
	return c.callOften(count, gwv1.GatewayService_Execute_FullMethodName, whole(exchange{path: "/hang"}.action()))
}

func (c *culprit) unreadReplies(count int) error {
	down, _ := transfers(4_000_000)
	return c.callOften(count, gwv1.GatewayService_Execute_FullMethodName, whole(down.action()))
}

func (c *culprit) unreadDownloads(count int) error {
	down, _ := transfers(1 << 30)
	start := down.action()
	start.GetAction().GetHttp().Service = "h2"
	return c.callOften(count, gwv1.GatewayService_ExecuteStream_FullMethodName, whole(&gwv1.ExecuteStreamRequest{Part: &gwv1.ExecuteStreamRequest_Start{Start: start}}))
}

func largeCall() *gwv1.ExecuteRequest {
	_, up := transfers(15 << 20)
	request := up.action()
	request.GetAction().GetHttp().Body = make([]byte, up.upload)
	return request
}

func (c *culprit) halfSent(count int) error {
	message := framed(largeCall())
	never, _ := io.Pipe()
	return c.callOften(count, gwv1.GatewayService_Execute_FullMethodName, func() io.Reader {
		return io.MultiReader(bytes.NewReader(message[:len(message)-1]), never)
	})
}

// largeCalls fails if a run loses a reply. It leaves as many calls again under way.
func (c *culprit) largeCalls(count int) error {
	gateway, err := client.Dial(c.socket, c.token)
	if err != nil {
		return err
	}
	request := largeCall()
	var group errgroup.Group
	for range count {
		group.Go(func() error {
			_, err := gateway.Execute(context.Background(), request)
			return err
		})
	}
	if err := group.Wait(); err != nil && c.token != "" {
		return err
	}
	return c.callOften(count, gwv1.GatewayService_Execute_FullMethodName, whole(request))
}

func (c *culprit) stalledReaders(count int) error {
	transport := pooled(c.caFile)
	transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: c.proxy, User: url.UserPassword("gw", c.token)})
	down, _ := transfers(1 << 30)
	for range count {
		reply, _ := transport.RoundTrip(must(http.NewRequest(http.MethodGet, c.upstream+down.path, nil))) //nolint:bodyclose // That is the excess.
		c.kept.Store(reply, nil)
	}
	return nil
}
