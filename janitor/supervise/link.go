package supervise

import (
	"context"
	"encoding/gob"
	"os"
	"sync"
	"syscall"
	"time"

	"gw/janitor/sandbox/network"
)

// job is all that the keeper needs to start a command.
type job struct {
	Command
	Confined bool
	// Network is nil for a command that shares the host's.
	Network *network.Plan
	// SharesGroup keeps the command in the caller's process group, which is what a terminal knows as the job.
	SharesGroup bool
}

// order is a message to the keeper.
type order struct {
	Start    *job
	Deadline time.Time
	Expire   bool
	// Signal is one that the caller got, and ToGroup means that its whole process group got it.
	Signal  syscall.Signal
	ToGroup bool
	// Ask answers event.Changed, and is answered with event.Stopped if the command still is.
	Ask bool
	// Awake answers event.Stopped, once the caller runs again.
	Awake bool
}

// event is a message from the keeper.
type event struct {
	Failure *StartError
	// Changed means that the command has stopped. The caller may read it much later, if it was stopped too.
	Changed bool
	Stopped syscall.Signal
	// Ending comes when the run is over, before its processes get their time to exit.
	Ending bool
	Result *Result
}

func socketPair() (ours, theirs *os.File, err error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(pair[0]), "link"), os.NewFile(uintptr(pair[1]), "link"), nil
}

// wire carries messages between two processes. It uses gob because arguments and paths are bytes, not text.
type wire[Out, In order | event] struct {
	file    *os.File
	decoder *gob.Decoder

	sending sync.Mutex
	encoder *gob.Encoder
}

func newWire[Out, In order | event](file *os.File) *wire[Out, In] {
	return &wire[Out, In]{file: file, decoder: gob.NewDecoder(file), encoder: gob.NewEncoder(file)}
}

// send reports nothing: receive tells when the other side is gone.
func (w *wire[Out, In]) send(message Out) {
	w.sending.Lock()
	defer w.sending.Unlock()
	_ = w.encoder.Encode(message)
}

func (w *wire[Out, In]) receive() (message In, err error) {
	err = w.decoder.Decode(&message)
	return message, err
}

// Watch is the watcher's view of a command. It may be used from any goroutine.
type Watch struct {
	// Over ends when the run is over for any reason, the caller's or the keeper's death included.
	Over context.Context
	// Result follows once the processes are gone. It is nil if the keeper did not get that far.
	Result <-chan *Result
	link   *wire[order, event]
}

func newWatch(file *os.File) Watch {
	link, result := newWire[order, event](file), make(chan *Result, 1)
	over, end := context.WithCancel(context.Background())
	go func() {
		_, _ = link.receive()
		end()
		last, _ := link.receive()
		result <- last.Result
	}()
	return Watch{Over: over, Result: result, link: link}
}

// Extend moves the deadline. One that is not later changes nothing.
func (w Watch) Extend(deadline time.Time) { w.link.send(order{Deadline: deadline}) }

// Expire ends the command and its descendants as if the deadline had passed.
func (w Watch) Expire() { w.link.send(order{Expire: true}) }
