package proxy

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	gwv1 "gw/proto/gw/v1"
)

func failureHeader(w http.ResponseWriter, failure *gwv1.Error) http.Header {
	header := w.Header()
	header.Set("Gw-Reason", gwv1.Word(failure.Reason))
	header.Set("Gw-Effect", gwv1.Word(failure.Effect()))
	header.Set("Gw-Action-Id", failure.ActionID)
	return header
}

func isGRPC(kind string) bool {
	return kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+")
}

func isGRPCCall(r *http.Request) bool {
	return r.ProtoMajor == 2 && isGRPC(r.Header.Get("Content-Type"))
}

// refuse answers MCP and gRPC in their own terms, since such clients show no other text, and any other request in plain text.
func refuse(w http.ResponseWriter, r *http.Request, failure *gwv1.Error) {
	if failure.Code() == codes.PermissionDenied && !failure.Sent && refuseMCP(w, unreadMCP(w, r), failure) {
		return
	}
	if !isGRPCCall(r) {
		writeFailure(w, failure)
		return
	}
	header := failureHeader(w, failure)
	header.Set("Content-Type", "application/grpc")
	header["Content-Length"] = nil
	setCallStatus(header, "", failure)
}

// setCallStatus gives a failure as gRPC's status, in fields whose names have this prefix.
func setCallStatus(header http.Header, prefix string, failure *gwv1.Error) {
	header.Set(prefix+"Grpc-Status", strconv.Itoa(int(failure.Code())))
	header.Set(prefix+"Grpc-Message", url.PathEscape("gw: "+failure.Error()))
	if failure.Sent {
		header.Set(prefix+"Grpc-Retry-Pushback-Ms", "-1") // Do not repeat what may have had its effect.
	}
}

func isGitPush(r *http.Request) bool {
	return strings.HasPrefix(r.UserAgent(), "git/") && r.Header.Get("Content-Type") == "application/x-git-receive-pack-request"
}

// refusePush answers on the error band of git's own protocol. Given a 403 at this stage, git hides its
// text and ends with "Everything up-to-date".
func refusePush(w http.ResponseWriter, r *http.Request, failure *gwv1.Error) {
	// git listens only once it has sent its whole pack.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(headTimeout))
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		w.Header().Set("Connection", "close")
		writeFailure(w, failure)
		return
	}
	failureHeader(w, failure).Set("Content-Type", "application/x-git-receive-pack-result")
	packet := fmt.Sprintf("\x03gw: %v\n", failure)
	fmt.Fprintf(w, "%04x%s0000", len(packet)+4, packet)
}

// writeFailure answers in plain text, which is the only kind that git shows.
func writeFailure(w http.ResponseWriter, failure *gwv1.Error) {
	header, status := failureHeader(w, failure), http.StatusBadGateway
	switch code := failure.Code(); {
	case code == codes.PermissionDenied, code == codes.Unauthenticated, code == codes.AlreadyExists:
		status = http.StatusForbidden
	case code == codes.ResourceExhausted:
		status = http.StatusTooManyRequests
		header.Set("Retry-After", "1")
	case code == codes.Unavailable && failure.Reason != gwv1.Reason_REASON_UPSTREAM_FAILED:
		status = http.StatusServiceUnavailable
	}
	if failure.Sent {
		// The model vendors' SDKs would otherwise repeat a request that may have had its effect.
		header.Set("X-Should-Retry", "false")
	}
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	fmt.Fprintf(w, "gw: %v\n", failure)
}
