package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// nobody is the user and group whose rights root has in the system's folders.
const nobody = 65534

// shield shows a host path read-only, through an overlay if it is a folder. No socket can be reached through
// an overlay, though one can through a read-only bind mount. With public, only what every user may read can be
// read: an overlay checks the rights of whoever mounted it too.
func (m *mounter) shield(path string, public bool) error {
	lower, err := m.open(path)
	if err != nil {
		return err
	}
	defer unix.Close(lower)
	if !isDir(lower) {
		return bindAt(lower, "", path, attrReadOnly)
	}
	err = m.readOnlyOverlay(lower, path, public)
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EPERM) {
		return fmt.Errorf("this system gives users no overlay file system (%w); load it with `sudo modprobe overlay`", err)
	}
	if !errors.Is(err, unix.EINVAL) {
		return err
	}
	if err := bindAt(lower, "", path, attrReadOnly); err != nil {
		return err
	}
	return m.shieldParts(path, public)
}

// shieldParts stands in for the overlay of a folder that cannot have one: something is mounted below it, or
// its file system is unfit, as an overlay of an overlay is.
func (m *mounter) shieldParts(dir string, public bool) error {
	below, err := m.mountsBelow(dir)
	if err != nil {
		return err
	}
	parts, _ := os.ReadDir(dir) // The command cannot list it either.
	for _, part := range parts {
		path := filepath.Join(dir, part.Name())
		info, err := part.Info()
		if err != nil {
			continue
		}
		private := public && info.Mode().Perm()&0o004 == 0
		switch {
		case part.IsDir() && private:
			err = m.emptyFolder(path)
		case part.IsDir() && below:
			err = m.shield(path, public)
		case private || part.Type() == fs.ModeSocket || part.Type() == fs.ModeNamedPipe:
			err = m.layFile(path, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// mountsBelow reports whether the host has anything mounted inside a folder. The kernel then refuses to copy
// the folder's own mount alone.
func (m *mounter) mountsBelow(dir string) (bool, error) {
	tree, err := unix.OpenTree(m.host, "."+dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if errors.Is(err, unix.EINVAL) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, unix.Close(tree)
}

func (m *mounter) readOnlyOverlay(lower int, target string, public bool) error {
	// An overlay with no upper layer needs two lower ones.
	empty := m.stagedName()
	if err := errors.Join(os.Mkdir(empty, 0o755), os.Chmod(empty, 0o755), makeMountPoint(target, true)); err != nil {
		return err
	}
	mount := func() error {
		return unix.Mount("gw", target, "overlay", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, "xino=off,lowerdir="+fdPath(lower)+":"+empty)
	}
	if public {
		return asNobody(mount)
	}
	return mount()
}

// asNobody calls do with this thread's rights over files cut to nobody's. It keeps the right to mount.
func asNobody(do func() error) error {
	groups, err := unix.Getgroups()
	if err != nil {
		return err
	}
	// These calls change one thread only. They fail where the host's root has mapped no other user.
	_ = unix.Setgroups(nil)
	gid, _ := unix.SetfsgidRetGid(nobody)
	uid, _ := unix.SetfsuidRetUid(nobody)
	err = do()
	_ = unix.Setfsuid(uid)
	_ = unix.Setfsgid(gid)
	_ = unix.Setgroups(groups)
	// A change of user clears this flag, and the command's process would inherit that.
	return errors.Join(err, unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
}

// homeLayer returns a function that gives the place in stage of one writable overlay of the whole real home, or
// "" if there can be none. Parts of it are bound into the view, which costs less than an overlay for each.
func (m *mounter) homeLayer(plan *Plan) func() string {
	return sync.OnceValue(func() string {
		if target := m.stagedName(); m.writableOverlay(plan.Home, target, plan.Layers) == nil {
			return target
		}
		return ""
	})
}

// layer shows a host folder that the command can change for itself, or else read-only.
func (m *mounter) layer(path, layers string) error {
	if m.writableOverlay(path, path, layers) == nil {
		return nil
	}
	return m.shield(path, false)
}

// layerName is the folder in Plan.Layers for the overlay of a path. Its subfolder upperName has the changes.
func layerName(path string) string { return url.PathEscape(path) }

const upperName = "upper"

func (m *mounter) writableOverlay(source, target, layers string) error {
	lower, err := m.open(source)
	if err != nil {
		return err
	}
	defer unix.Close(lower)
	if err := makeMountPoint(target, true); err != nil {
		return err
	}
	// The changes stay in memory where the home's file system cannot be an upper layer, as NFS cannot.
	for _, dir := range []string{filepath.Join(hostRoot, layers, layerName(source)), m.stagedName()} {
		if err = mountWithUpper(lower, dir, target); err == nil {
			break
		}
	}
	return err
}

func mountWithUpper(lower int, dir, target string) error {
	if err := errors.Join(os.MkdirAll(filepath.Join(dir, upperName), 0o755), os.Mkdir(filepath.Join(dir, "work"), 0o700)); err != nil {
		return err
	}
	// Relative names need no escaping. Without volatile, the unmount would sync the whole upper file system.
	if err := unix.Chdir(dir); err != nil {
		return err
	}
	options := "xino=off,userxattr,volatile,upperdir=" + upperName + ",workdir=work,lowerdir=" + fdPath(lower)
	return unix.Mount("gw", target, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)
}
