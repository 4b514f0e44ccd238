package httpchannel

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"gw/channels"
	"gw/channels/redact"
)

func spdyFrame(streamAndFlags, payload []byte) []byte {
	return slices.Concat(streamAndFlags, binary.BigEndian.AppendUint32(nil, uint32(len(payload)))[1:], payload)
}

// Each whole frame keeps its head and is redacted by itself. Nothing of a broken one is passed on.
func FuzzSPDYFrames(f *testing.F) {
	data, last := []byte{0, 0, 0, 3, 0}, []byte{0, 0, 0, 3, 1}
	echo := spdyFrame(data, []byte("token="+secret+"\n"))
	f.Add(slices.Concat(spdyFrame([]byte{0x80, 3, 0, 6, 0}, []byte{0, 0, 0, 2}), echo, spdyFrame(last, nil)))
	f.Add(slices.Concat(echo, echo[:len(echo)-2]))
	f.Add(slices.Concat(echo, data, []byte{0xff, 0xff, 0xff}, echo))
	redactor := redact.New()
	redactor.Add([]byte(secret))
	f.Fuzz(func(t *testing.T, sent []byte) {
		var want []byte
		rest := sent
		for len(rest) >= 8 {
			size := int(rest[5])<<16 | int(rest[6])<<8 | int(rest[7])
			if size > min(len(rest)-8, maxSPDYFrame) {
				break
			}
			want, rest = append(want, spdyFrame(rest[:5], redactor.Bytes(rest[8:][:size]))...), rest[8+size:]
		}
		var got bytes.Buffer
		x := &exchange{service: &Service{redactor: redactor}}
		err := x.relayFrames(iotest.HalfReader(bytes.NewReader(sent)), nil, channels.Streams{Output: &got, Reserve: func(int) error { return nil }})
		if !bytes.Equal(got.Bytes(), want) || (err == io.EOF) != (len(rest) == 0) { //nolint:errorlint // Only a bare EOF is a clean end.
			t.Fatalf("got %q and %v, want %q", &got, err, want)
		}
	})
}
