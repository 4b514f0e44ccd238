package client

import (
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	gwv1 "gw/proto/gw/v1"
)

func TestACallToAGatewayThatNeverGreetsHadNoEffect(t *testing.T) {
	t.Chdir(t.TempDir())
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: "admin.sock"})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.AcceptUnix(); err == nil; conn, err = listener.AcceptUnix() {
			defer conn.Close()
			_ = conn.CloseWrite()
		}
	}()
	gw, err := Dial("admin.sock", "")
	if err != nil {
		t.Fatal(err)
	}
	defer gw.Close()
	_, err = gw.Admin.GetStatus(t.Context(), &gwv1.GetStatusRequest{})
	if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "the call had no effect") {
		t.Errorf("got %v", err)
	}
}
