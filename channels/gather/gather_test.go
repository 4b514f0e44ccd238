package gather

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
)

type recorder struct {
	bytes.Buffer
	writes int
}

func (r *recorder) Write(p []byte) (int, error) {
	r.writes++
	return r.Buffer.Write(p)
}

func TestBytesKeepTheirOrder(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	var got recorder
	var want bytes.Buffer
	w, holding := Writer{To: &got}, false
	for range 500 {
		switch random.IntN(8) {
		case 0:
			w.Hold()
			holding = true
		case 1:
			if err := w.Release(); err != nil {
				t.Fatal(err)
			}
			holding = false
		default:
			p := make([]byte, random.IntN(1<<random.IntN(19)))
			_, _ = source.Read(p)
			if _, err := io.MultiWriter(&w, &want).Write(p); err != nil {
				t.Fatal(err)
			}
		}
		if held := want.Len() - got.Len(); held > size || held > 0 && !holding {
			t.Fatalf("%d bytes are held; holding: %t", held, holding)
		}
	}
	if err := w.Release(); err != nil || !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("the bytes differ; error %v", err)
	}
}

func TestHeldWritesAreJoined(t *testing.T) {
	var got recorder
	w := Writer{To: &got}
	w.Hold()
	for range 16 {
		_, _ = w.Write(make([]byte, size/8))
	}
	if err := w.Release(); err != nil || got.writes != 2 {
		t.Errorf("got %d writes and error %v, want 2", got.writes, err)
	}
}

func TestLosingHeldBytesAborts(t *testing.T) {
	reader, closed := io.Pipe()
	reader.Close()
	aborted := false
	w := Writer{To: closed, Abort: func() { aborted = true }}
	w.Hold()
	_, _ = w.Write([]byte("record"))
	if err := w.Release(); !errors.Is(err, io.ErrClosedPipe) || !aborted {
		t.Errorf("got error %v; aborted: %t", err, aborted)
	}
}
