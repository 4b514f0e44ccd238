package gitguard

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The run can swap any part of a path for a link at any moment, so nothing in this file follows one.

// maxFile bounds what is read of a file. A larger one is known only by its inode and change time.
const maxFile = 16 << 20

// file is what a path held at one moment. The zero value means nothing.
type file struct {
	// mode is as in stat(2). It has no type if the file is opaque: too large, unreadable or special.
	mode uint32
	// data is a file's content, a link's target, or an opaque file's identity.
	data string
	stamp
}

type stamp struct {
	inode         uint64
	born, changed int64
	links         uint32
}

func (f file) exists() bool  { return f.mode != 0 }
func (f file) regular() bool { return f.mode&unix.S_IFMT == unix.S_IFREG }
func (f file) link() bool    { return f.mode&unix.S_IFMT == unix.S_IFLNK }
func (f file) folder() bool  { return f.mode&unix.S_IFMT == unix.S_IFDIR }

// equal compares what matters to git: type, content, and whether the file can be run.
func (f file) equal(other file) bool { return f.kind() == other.kind() && f.data == other.data }
func (f file) kind() uint32          { return f.mode & (unix.S_IFMT | unix.S_IXUSR) }
func (f file) digest() string        { return digest(fmt.Sprintf("%o %s", f.kind(), f.data)) }

// coarseNow is the clock of files' change times, which lags the fine one.
func coarseNow() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now)
	return now.Nano()
}

// from returns path as seen from a folder. It is not cleaned, since ".." after a link does not undo it.
func from(folder, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return folder + "/" + path
}

func openFD(path string, flags int) (int, error) {
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS}
	if flags&unix.O_CREAT != 0 {
		how.Mode = 0o600
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &how)
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

// open does not wait for a pipe's other end or for a lease.
func open(path string, flags int) (*os.File, error) {
	fd, err := openFD(path, flags|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil, err
	}
	// Otherwise NewFile would offer the file to the runtime's poller.
	_ = unix.SetNonblock(fd, false)
	return os.NewFile(uintptr(fd), path), nil
}

func statAt(folder int, name string) (file, error) {
	var stat unix.Statx_t
	if err := unix.Statx(folder, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat); err != nil {
		return file{}, err
	}
	changed := stat.Ctime.Sec*1e9 + int64(stat.Ctime.Nsec)
	// Some file systems round times down, by as much as two seconds.
	if stat.Ctime.Nsec == 0 {
		changed += 2e9
	}
	born := stat.Btime.Sec*1e9 + int64(stat.Btime.Nsec)
	return file{mode: uint32(stat.Mode), stamp: stamp{stat.Ino, born, changed, stat.Nlink}}, nil
}

// peek returns a file without its data. Unlike the rest, it may follow links on the way there.
func peek(path string) file {
	f, _ := statAt(unix.AT_FDCWD, path)
	return f
}

// read returns an error only with an opaque file, or with none.
func read(path string) (file, error) {
	fd, err := openFD(path, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return file{}, err
	}
	defer unix.Close(fd)
	f, err := statAt(fd, "")
	switch {
	case err != nil || f.folder():
		return f, err
	case f.link():
		target := make([]byte, unix.PathMax)
		length, err := unix.Readlinkat(fd, "", target)
		f.data = string(target[:max(length, 0)])
		return f, err
	case f.regular():
		if f.data, err = content(fd); err == nil {
			return f, nil
		}
	}
	f.mode, f.data = f.mode&^unix.S_IFMT|unix.S_IRUSR, fmt.Sprint(f.inode, f.changed)
	return f, err
}

func procPath(fd int) string { return fmt.Sprintf("/proc/self/fd/%d", fd) }

// content reads the very file that an O_PATH descriptor names.
func content(pathFD int) (string, error) {
	fd, err := unix.Open(procPath(pathFD), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	_ = unix.SetNonblock(fd, false)
	opened := os.NewFile(uintptr(fd), "")
	defer opened.Close()
	data, err := io.ReadAll(io.LimitReader(opened, maxFile+1))
	if len(data) > maxFile {
		return "", unix.EFBIG
	}
	return string(data), err
}

func list(folder string) ([]string, error) {
	opened, err := open(folder, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	found, err := opened.Readdirnames(0)
	slices.Sort(found)
	return found, err
}

// names lists one of gw's own folders, which may be missing.
func names(folder string) []string {
	found, _ := list(folder)
	return found
}

// inParent calls do with a descriptor of the path's folder, and its name there.
func inParent(path string, do func(folder int, name string) error) error {
	folder, err := openFD(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(folder)
	return do(folder, filepath.Base(path))
}

// put replaces whatever is at path with a file or a link, in one step.
func put(path string, f file) error {
	draft := ".gw-" + rand.Text()
	return inParent(path, func(folder int, name string) (err error) {
		if f.link() {
			err = unix.Symlinkat(f.data, folder, draft)
		} else {
			err = create(folder, draft, f)
		}
		if err == nil {
			err = unix.Renameat(folder, draft, folder, name)
		}
		if err != nil {
			_ = unix.Unlinkat(folder, draft, 0)
		}
		return err
	})
}

func create(folder int, name string, f file) error {
	fd, err := unix.Openat(folder, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	created := os.NewFile(uintptr(fd), name)
	_, err = created.WriteString(f.data)
	return errors.Join(err, unix.Fchmod(fd, f.mode&0o777), created.Close())
}

// putBelow is put that makes the folders on the way.
func putBelow(path string, f file) error {
	return errors.Join(makeFolder(filepath.Dir(path)), put(path, f))
}

func makeFolder(path string) error {
	if peek(path).exists() {
		return nil
	}
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	return inParent(path, func(folder int, name string) error { return unix.Mkdirat(folder, name, 0o700) })
}

func appendTo(path, text string) error {
	opened, err := open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND)
	if err != nil {
		return err
	}
	defer opened.Close()
	if info, err := opened.Stat(); err != nil || !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a file", path)
	}
	_, err = opened.WriteString(text)
	return err
}

// changeMode sets and clears permissions of a file or folder.
func changeMode(path string, set, unset uint32) error {
	fd, err := openFD(path, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	f, err := statAt(fd, "")
	if mode := f.mode&^unset | set; err == nil && mode != f.mode {
		return unix.Chmod(procPath(fd), mode&0o7777)
	}
	return err
}

// maxLinks is how many links the kernel follows in one path.
const maxLinks = 40

// resolve returns a path free of links, and takes what does not exist as it is written. It asks target for each
// link's target, and treats the link as missing if that is empty. It returns "" for a loop, and for a path
// through /proc, whose meaning depends on who asks.
func resolve(path string, target func(link string) string) string {
	fd, err := openFD(path, unix.O_PATH)
	if err == nil {
		unix.Close(fd)
	}
	if err == nil || errors.Is(err, unix.ENOENT) && !strings.Contains(path, "..") {
		return filepath.Clean(path)
	}
	resolved, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(resolved, rest[0])
		if next == "/proc" || links > maxLinks {
			return ""
		}
		rest = rest[1:]
		leads := ""
		if peek(next).link() {
			leads = target(next)
		}
		if leads == "" {
			resolved = next
			continue
		}
		links++
		resolved, rest = "/", append(strings.Split(from(resolved, leads), "/"), rest...)
	}
	return resolved
}

// realPath is resolve with every link followed.
func realPath(path string) string {
	return resolve(path, func(link string) string {
		target, _ := os.Readlink(link)
		return target
	})
}
