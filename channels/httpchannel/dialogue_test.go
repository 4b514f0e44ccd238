package httpchannel

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"
)

// echoMessages answers with the whole request, once it has ended.
func echoMessages(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set("X-Peer", r.RemoteAddr)
	w.Header().Set("X-Length", r.Header.Get("Content-Length"))
	_, _ = w.Write(body)
}

func grpcCall(input io.Reader) call {
	return call{method: "POST", headers: []string{grpcType}, verbatim: true, input: input}
}

func TestWholeCallsShareAConnection(t *testing.T) {
	defer func(usual time.Duration) { endGrace = usual }(endGrace)
	endGrace = time.Minute
	service, request := open(t, upstream(t, true, echoMessages)), message(0, []byte("open issues"))
	// A narrow action's stream would have a new connection each time.
	ask := func() reply {
		c := grpcCall(bytes.NewReader(request))
		c.narrow = true
		return c.on(service)
	}
	peer := ask().want(t, 200, string(request)).header.Get("X-Peer")
	replies := make([]reply, 20)
	var calls sync.WaitGroup
	for i := range replies {
		calls.Go(func() { replies[i] = ask() })
	}
	calls.Wait()
	for _, r := range replies {
		r.want(t, 200, string(request)).wantHeaders(t, "X-Peer: "+peer, "X-Length: ")
	}
}

func TestADialoguesRequestArrivesWholeHoweverItComes(t *testing.T) {
	service := open(t, upstream(t, true, echoMessages))
	for _, size := range []int{0, 2, 3, 4, earlySize, earlyReads*earlySize - prefixSize, earlyReads * earlySize, 300_000} {
		request := message(0, []byte(noise(size)))
		late := readerFunc(func([]byte) (int, error) { time.Sleep(2 * endGrace); return 0, io.EOF })
		for _, input := range []io.Reader{
			bytes.NewReader(request),
			iotest.DataErrReader(bytes.NewReader(request)),
			io.MultiReader(iotest.OneByteReader(bytes.NewReader(request[:min(len(request), 20)])), bytes.NewReader(request[min(len(request), 20):])),
			io.MultiReader(bytes.NewReader(request[:3]), late, bytes.NewReader(request[3:])),
		} {
			grpcCall(input).on(service).want(t, 200, string(request))
		}
	}
	grpcCall(strings.NewReader("")).on(service).want(t, 200, "")
}

func TestADialoguesRequestThatBreaksOffIsNotTakenForWhole(t *testing.T) {
	broken := fmt.Errorf("the caller left: %w", io.EOF)
	input := io.MultiReader(bytes.NewReader(message(0, []byte("the first"))), iotest.ErrReader(broken))
	if r := grpcCall(input).on(open(t, upstream(t, true, echoMessages))); !errors.Is(r.err, broken) || r.body != "" {
		t.Errorf("got %q, %v", r.body, r.err)
	}
}
