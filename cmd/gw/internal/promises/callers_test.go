package promises

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"gw/gateway/gwtest"
	"gw/gateway/gwtest/doortest"
	gwv1 "gw/proto/gw/v1"
)

func TestAnActionOfAnUnknownKindIsRefused(t *testing.T) {
	t.Parallel()
	// A newer client's kind arrives as a field that this gw does not know.
	newer := &gwv1.Action{}
	newer.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 1000, protowire.BytesType), "SELECT 1"))
	f := start(t, pair{doors[0], httpChannel}, open, nil)
	for _, call := range []method{doortest.Execute, doortest.Stream} {
		// The last is a known kind, for a service of another.
		for _, action := range []*gwv1.Action{nil, {}, newer, {Kind: &gwv1.Action_Ssh{Ssh: &gwv1.SshCommand{Service: "api", Command: "true"}}}} {
			_, err := call(t.Context(), f.run.Client, &gwv1.ExecuteRequest{Action: action}, io.Discard)
			f.wantRefusal(err, gwv1.Reason_REASON_INVALID_ACTION)
		}
	}
	f.wantArrivals(0)
}

// dialAs connects with another user's ID, which takes root.
func dialAs(t *testing.T, uid int, socket string) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///gw", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (conn net.Conn, err error) {
			err = <-doortest.Background(func() (err error) {
				// The raw call changes only this thread, which ends with the goroutine.
				runtime.LockOSThread()
				if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, ^uintptr(0), uintptr(uid), ^uintptr(0)); errno != 0 {
					return errno
				}
				conn, err = net.Dial("unix", socket)
				_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, ^uintptr(0), uintptr(os.Getuid()), ^uintptr(0))
				return err
			})
			return conn, err
		}))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// callEmpty calls a unary or streaming method with an empty request, and returns the first answer's error.
func callEmpty(ctx context.Context, conn *grpc.ClientConn, name string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, name)
	if err != nil {
		return err
	}
	_ = stream.SendMsg(&emptypb.Empty{}) // RecvMsg reports why it failed.
	return stream.RecvMsg(&emptypb.Empty{})
}

func TestEveryAdminOperationRefusesAndRecordsACallerWhoIsNoAdmin(t *testing.T) {
	const stranger, admin = 60001, 60002
	// Other users must get as far as the sockets.
	folder, err := os.MkdirTemp("", "gwtest") //nolint:usetesting // Only its owner can enter a t.TempDir.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(folder) })
	adminSocket := filepath.Join(folder, "admin.sock")
	gw := doortest.Start(t, gwtest.Options{Config: fmt.Sprintf("admin_socket = %q\nadmins = [%d]\n", adminSocket, admin)})
	if err := os.Chmod(folder, 0o755); err != nil {
		t.Fatal(err)
	}
	run := gw.NewRun(nil)

	service := gwv1.File_gw_v1_admin_proto.Services().ByName("AdminService")
	for name, caller := range map[string]struct {
		uid    int
		socket string
		door   gwv1.Door
	}{
		"the gateway's user on the action socket": {os.Getuid(), run.Env["GW_SOCKET"], gwv1.Door_DOOR_ACTION},
		"another user on the admin socket":        {stranger, adminSocket, gwv1.Door_DOOR_ADMIN},
	} {
		t.Run(name, func(t *testing.T) {
			if caller.uid != os.Getuid() {
				if os.Getuid() != 0 {
					t.Skip("calling as another user needs root")
				}
				if err := callEmpty(t.Context(), dialAs(t, admin, adminSocket), gwv1.AdminService_GetStatus_FullMethodName); err != nil {
					t.Fatalf("a listed admin: %v", err)
				}
			}
			conn := dialAs(t, caller.uid, caller.socket)
			for _, ctx := range []context.Context{t.Context(), metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+run.Token)} {
				for i := range service.Methods().Len() {
					method := fmt.Sprintf("/%s/%s", service.FullName(), service.Methods().Get(i).Name())
					before := len(gw.Actions(""))
					if err := callEmpty(ctx, conn, method); status.Code(err) != codes.Unauthenticated {
						t.Fatalf("%s: %v", method, err)
					}
					logged := gw.Actions("")[before:]
					if len(logged) != 1 {
						t.Fatalf("%s left %d records", method, len(logged))
					}
					attempt := logged[0].GetFirst().GetActionRefused().GetAttempt()
					if by := attempt.GetCaller(); string(attempt.GetTarget()) != method || by.GetDoor() != caller.door || int(by.GetUid()) != caller.uid {
						t.Errorf("%s was recorded as %v", method, attempt)
					}
				}
			}
		})
	}
}
