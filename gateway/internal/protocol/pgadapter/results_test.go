package pgadapter

import (
	"bytes"
	"io"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"gw/channels/pgchannel/pgwire"
	gwv1 "gw/proto/gw/v1"
)

// As JSON, the row would take six times its size, which is more than the run was charged for it.
func TestARowTooLargeForAUnaryReplyIsNotEncoded(t *testing.T) {
	r := results{out: io.Discard, reserve: func(int) error { return nil }}
	_, err := r.Write(pgwire.Append(nil, &pgproto3.DataRow{Values: [][]byte{bytes.Repeat([]byte{1}, maxUnaryRows)}}))
	if gwv1.ReasonOf(err) != gwv1.Reason_REASON_RESPONSE_TOO_LARGE || r.lines.Len() > 0 {
		t.Errorf("got error %v after encoding %d bytes", err, r.lines.Len())
	}
}

func TestOddBytesReadTheSameInAReplyAndInItsLines(t *testing.T) {
	var lines bytes.Buffer
	r := results{out: &lines, reserve: func(int) error { return nil }}
	_, err := r.Write(pgwire.Append(nil, &pgproto3.DataRow{Values: [][]byte{[]byte("a\xff\xfe<b"), nil, {}}}))
	if want := "[\"a\uFFFD<b\",null,\"\"]\n"; err != nil || lines.String() != want {
		t.Fatalf("got %q, %v; want %q", lines.String(), err, want)
	}
	if got := r.result.GetRows()[0].GetValues()[0].GetText(); got != "a\uFFFD<b" {
		t.Errorf("the reply has %q", got)
	}
}
