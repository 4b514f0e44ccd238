package sshchannel

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"gw/channels"
)

func TestADialogueGoesOnOnceItsOutputIsBatched(t *testing.T) {
	t.Parallel()
	input, say := io.Pipe()
	hear, output := io.Pipe()
	c := begin(openSSH(t).service(), "cat", channels.Streams{Input: input, Output: output}, newControl())
	random := rand.NewChaCha8([32]byte{})
	for range 100 {
		question := make([]byte, 1+rand.New(random).IntN(40<<10))
		answer := make([]byte, must(random.Read(question)))
		must(say.Write(question))
		if must(io.ReadFull(hear, answer)); !bytes.Equal(question, answer) {
			t.Fatal("the answer changed")
		}
	}
	say.Close()
	c.want(t, 0, "")
}

var errNoRoom = errors.New("no room")

// room is an output that takes so many bytes.
type room int

func (r *room) Write(p []byte) (int, error) {
	if *r -= room(len(p)); *r < 0 {
		return 0, errNoRoom
	}
	return len(p), nil
}

func TestOutputThatFailsInItsLastBatchStopsACommandThatThenFallsSilent(t *testing.T) {
	t.Parallel()
	command := "head -c 1000000 /dev/zero; sleep 0.1; head -c 8000 /dev/zero; sleep 7001"
	c := begin(openSSH(t).service(), command, channels.Streams{Output: new(room(1_000_000))}, newControl()).wait()
	if !errors.Is(c.err, errNoRoom) || c.RemoteStop != confirmed {
		t.Errorf("%v, %+v", c.err, c.Result)
	}
}
