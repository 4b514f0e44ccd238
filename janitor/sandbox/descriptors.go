package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"gw/janitor/proc"
	"gw/janitor/sandbox/fspath"
)

// closeLeaks withholds the inherited descriptors that lead out of the view. Any folder does, by "..".
func (m *mounter) closeLeaks(hidden []string) error {
	fds, err := proc.Inherited()
	for _, fd := range fds {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return err
		}
		path, _ := os.Readlink(fdPath(fd))
		switch kind := stat.Mode & unix.S_IFMT; {
		case fd <= 2 && kind == unix.S_IFDIR:
			return fmt.Errorf("descriptor %d is the folder %s, which would lead out of the run; redirect it to a file", fd, path)
		case fd > 2 && (kind == unix.S_IFDIR || kind == unix.S_IFSOCK || fspath.WithinAny(path, hidden)):
			unix.CloseOnExec(fd)
		case kind == unix.S_IFREG && stat.Nlink > 0:
			if err := m.protect(fd, path, stat); err != nil {
				return preparing(path, err)
			}
		}
	}
	return err
}

// reopened holds two descriptors of a file: the caller's, and the one that the command got in its place.
type reopened struct{ original, copy int }

// protect replaces a descriptor that is open only for reading by one on a read-only mount. The command could
// open the caller's again for writing, through /proc/self/fd.
func (m *mounter) protect(fd int, path string, stat unix.Stat_t) error {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_ACCMODE != unix.O_RDONLY || unix.Access(fdPath(fd), unix.W_OK) != nil && int(stat.Uid) != os.Geteuid() {
		return err
	}
	place := m.stagedName()
	var found unix.Stat_t
	named := m.bind(path, place, attrReadOnly) == nil && unix.Stat(place, &found) == nil && found.Dev == stat.Dev && found.Ino == stat.Ino
	if !named {
		return nil // It has no name that this user can reach.
	}
	var file reopened
	if file.copy, err = unix.Open(place, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	if file.original, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return err
	}
	m.reopened = append(m.reopened, file)
	return errors.Join(copyOffset(file.copy, file.original), unix.Dup3(file.copy, fd, 0))
}

func copyOffset(to, from int) error {
	offset, err := unix.Seek(from, 0, io.SeekCurrent)
	if err == nil {
		_, err = unix.Seek(to, offset, io.SeekStart)
	}
	return err
}
