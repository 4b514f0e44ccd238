package gitguard

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// folderEvents leave out writes, of which a build makes many.
	folderEvents = unix.IN_CREATE | unix.IN_MOVED_TO | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW
	// fileEvents come whichever of a file's names is used.
	fileEvents = unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CLOSE_WRITE | unix.IN_DONT_FOLLOW
)

// notifier is inotify, read without a goroutine so that the guard can know that it has seen every event.
type notifier struct {
	// wake is an eventfd that ends a wait.
	fd, wake int
	paths    map[int32][]string
	// limit leaves half of the user's watches to editors.
	limit int
	// partial says that something could not be watched.
	partial bool
	buffer  []byte
}

// event says that a folder has a new entry, or with no name that a file was written. With no path, events were lost.
type event struct {
	path, name string
	folder     bool
}

// newNotifier returns one that is partial if the user has no inotify instance left.
func newNotifier() *notifier {
	n := &notifier{paths: map[int32][]string{}, limit: 4096, buffer: make([]byte, 64<<10)}
	n.fd, _ = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	n.wake, _ = unix.Eventfd(0, unix.EFD_CLOEXEC)
	text, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_watches")
	if allowed, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		n.limit = allowed / 2
	}
	return n
}

// close may take the kernel some milliseconds.
func (n *notifier) close() {
	unix.Close(n.fd)
	unix.Close(n.wake)
}

// watch does nothing if n is nil.
func (n *notifier) watch(path string, mask uint32) {
	if n == nil {
		return
	}
	if mask == folderEvents && len(n.paths) >= n.limit {
		n.partial = true
		return
	}
	descriptor, err := unix.InotifyAddWatch(n.fd, path, mask)
	if err != nil {
		n.partial = n.partial || !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.EACCES)
		return
	}
	if known := n.paths[int32(descriptor)]; !slices.Contains(known, path) {
		// A folder has one name, and a file may have several.
		gone := func(other string) bool { return !peek(other).exists() }
		n.paths[int32(descriptor)] = append(slices.DeleteFunc(known, gone), path)
	}
}

func (n *notifier) interrupt() { _, _ = unix.Write(n.wake, binary.NativeEndian.AppendUint64(nil, 1)) }

// wait returns when there is an event, after interrupt, or after the given time.
func (n *notifier) wait(limit time.Duration) {
	fds := []unix.PollFd{{Fd: int32(n.fd), Events: unix.POLLIN}, {Fd: int32(n.wake), Events: unix.POLLIN}}
	_, _ = unix.Poll(fds, int(max(limit.Milliseconds(), 0)+1))
}

// read returns some of the events that are waiting. It is false if there were none.
func (n *notifier) read() (events []event, some bool) {
	length, _ := unix.Read(n.fd, n.buffer)
	for data := n.buffer[:max(length, 0)]; len(data) > 0; {
		var header unix.InotifyEvent
		_, _ = binary.Decode(data, binary.NativeEndian, &header)
		end := unix.SizeofInotifyEvent + header.Len
		name := string(bytes.TrimRight(data[unix.SizeofInotifyEvent:end], "\x00"))
		data = data[end:]
		switch {
		case header.Mask&unix.IN_Q_OVERFLOW != 0:
			events = append(events, event{})
		case header.Mask&unix.IN_IGNORED != 0:
			delete(n.paths, header.Wd)
		}
		for _, path := range n.paths[header.Wd] {
			events = append(events, event{path, name, header.Mask&unix.IN_ISDIR != 0})
		}
	}
	return events, length > 0
}
