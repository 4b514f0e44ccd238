package pump

import (
	"io"
	"strings"
	"testing"
	"time"

	"gw/channels"
)

type control struct{ channels.Guard }

func (control) Check() error                           { return nil }
func (control) Deadline() (time.Time, <-chan struct{}) { return time.Time{}, nil }

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestAPanicInTheBatchTimerFailsTheCopy(t *testing.T) {
	panicked, given, written := make(chan error, 1), 0, 0
	src := readerFunc(func([]byte) (int, error) {
		if given <= channels.ChunkSize {
			given += bulkRead
			return bulkRead, nil
		}
		// The last piece is in the batch, and only the timer can write it.
		if err := <-panicked; strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), t.Name()) {
			t.Errorf("%q must name the panic's place and not its value", err)
		}
		return 0, io.EOF
	})
	dst := writerFunc(func(p []byte) (int, error) {
		if written == channels.ChunkSize {
			panic("hunter2")
		}
		written += len(p)
		return len(p), nil
	})
	if _, err := Copy(dst, src, true, control{func(err error) { panicked <- err }}); err == nil {
		t.Error("the copy lost its last piece and succeeded")
	}
}
