package output

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"
)

func TestEveryEntryIsWrittenOrCounted(t *testing.T) {
	reader, pipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	w := New(pipe, func(dropped int) []byte { return fmt.Appendf(nil, "dropped %d\n", dropped) })
	const entries = 4 * maxQueued / 1024
	for i := range entries {
		fmt.Fprintf(w, "entry %1017d\n", i)
	}
	if err := w.Flush(time.Millisecond); !errors.Is(err, ErrStalled) {
		t.Errorf("a flush with no reader: %v", err)
	}

	written := 0
	for next, lines := 0, bufio.NewReader(reader); next < entries; {
		var kind string
		var number int
		if _, err := fmt.Fscanln(lines, &kind, &number); err != nil {
			t.Fatal(err)
		}
		switch {
		case kind == "dropped":
			next += number
		case number == next:
			next, written = next+1, written+1
		default:
			t.Fatalf("entry %d came in the place of %d", number, next)
		}
	}
	if err := w.Flush(time.Minute); err != nil || written > entries/2 {
		t.Errorf("%v, with %d of %d entries kept", err, written, entries)
	}

	reader.Close()
	fmt.Fprintln(w, "entry")
	if w.Flush(time.Minute) == nil {
		t.Error("an entry counts as written when the reader has gone")
	}
}
