package sshchannel

import (
	"bytes"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"gw/channels"
)

// BenchmarkDo also reports this process's CPU time, which leaves out the host's.
func BenchmarkDo(b *testing.B) {
	h := openSSH(b)
	s, data := h.service(), []byte(strings.Repeat("0123456789abcdef", 4<<20))
	if err := os.WriteFile(h.dir+"/data", data, 0o600); err != nil {
		b.Fatal(err)
	}
	cpu := func() int64 {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	for _, c := range []struct {
		name, command string
		input         []byte
	}{{"true", "true", nil}, {"down", "cat $HOME/data", nil}, {"up", "cat >/dev/null", data}} {
		b.Run(c.name, func(b *testing.B) {
			l, before := newControl(), cpu()
			for b.Loop() {
				if _, err := s.Do(b.Context(), c.command, channels.Streams{Input: bytes.NewReader(c.input), Output: io.Discard}, l); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(cpu()-before)/float64(b.N), "cpu-ns/op")
		})
	}
}
