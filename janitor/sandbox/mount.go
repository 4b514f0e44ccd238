package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// scratch holds the files that are mounted over others. The run's own /proc buries it at the end.
const scratch = "/proc"

// mounter builds a view. After its first failure it does nothing more.
type mounter struct {
	err   error
	files int
}

func (m *mounter) do(path string, step func() error) {
	if m.err != nil {
		return
	}
	if err := step(); err != nil {
		m.err = fmt.Errorf("cannot confine the command: preparing %s: %w", path, err)
	}
}

// mount applies the view to this thread's mount namespace.
func (v *view) mount(plan *Plan) error {
	terminal, _ := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", slices.IndexFunc([]int{0, 1, 2}, term.IsTerminal)))
	if err := mountEmpty(scratch); err != nil {
		return Forbidden(err)
	}
	m := &mounter{}
	paths := slices.Sorted(maps.Keys(v.layers))
	// Whatever is mounted from the original tree is copied before that tree changes.
	originals, tucked, bare := map[string]int{}, map[string][]int{}, []string{}
	links := map[string]string{}
	var folders []string
	for _, path := range paths {
		if target, err := os.Readlink(path); err == nil {
			links[path] = target
		} else if v.layers[path] != covered {
			originals[path] = m.clone(path, v.layers[path])
		} else if info, err := os.Stat(path); err == nil && info.IsDir() {
			folders = append(folders, path)
		}
	}
	for _, pin := range slices.Sorted(maps.Keys(v.pins)) {
		near := slices.IndexFunc(folders, func(folder string) bool { return within(folder, filepath.Dir(pin)) })
		if resolve(pin) != pin && len(folders) > 0 {
			near = max(near, 0) // A link mounted in plain sight would break a nested bwrap.
		}
		switch {
		case !v.pins[pin]:
		case near >= 0:
			tucked[folders[near]] = append(tucked[folders[near]], m.clone(pin, visible))
		default:
			bare = append(bare, pin)
		}
	}
	for _, path := range paths {
		switch {
		case links[path] != "":
			m.do(path, func() error {
				return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.Symlink(links[path], path))
			})
		case v.layers[path] != covered:
			m.attach(originals[path], path)
		case slices.Contains(folders, path):
			m.tuck(tucked[path], path)
			m.do(path, func() error { return mountEmpty(path) })
		default:
			m.replace(path, nil)
			v.files = append(v.files, path)
		}
	}
	for _, pin := range slices.Backward(bare) {
		m.attach(m.clone(pin, visible), pin)
	}
	for _, mount := range plan.Mounts {
		how := readOnly
		if mount.Writable {
			how = visible
		}
		m.attach(m.clone(mount.Source, how), mount.Target)
	}
	for _, file := range plan.Files {
		m.replace(cmp.Or(resolve(file.Path), file.Path), file.Content)
	}
	m.adoptSSHConfig()
	m.separateTerminals(terminal)
	if m.err != nil {
		return m.err
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return Forbidden(fmt.Errorf("mounting /proc: %w", err))
	}
	return nil
}

// keepFilesCovered runs for good. A cover falls off when its file is replaced from outside, as git does
// with its credentials and a restarted server with its socket, and Linux has no way to prevent that.
func (v *view) keepFilesCovered() {
	for len(v.files) > 0 {
		time.Sleep(50 * time.Millisecond)
		for _, path := range v.files {
			var stat unix.Statx_t
			err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE, &stat)
			if kind := stat.Mode & unix.S_IFMT; err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 && (kind == unix.S_IFREG || kind == unix.S_IFSOCK) {
				m := &mounter{}
				m.attach(m.clone(os.DevNull, visible), path)
			}
		}
	}
}

func mountEmpty(path string) error {
	return unix.Mount("gw", path, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0700")
}

// clone returns a detached copy of the tree at path. It does not follow a link.
func (m *mounter) clone(path string, how treatment) (tree int) {
	m.do(path, func() (err error) {
		tree, err = unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_SYMLINK_NOFOLLOW)
		if err != nil || how != readOnly {
			return err
		}
		return unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	})
	return tree
}

// attach mounts a tree at path, which it creates if it is inside a cover.
func (m *mounter) attach(tree int, path string) {
	m.do(path, func() error {
		defer unix.Close(tree)
		if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
			if err := createLike(tree, path); err != nil {
				return err
			}
		}
		return unix.MoveMount(tree, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH)
	})
}

func createLike(tree int, path string) error {
	var stat unix.Stat_t
	if err := errors.Join(unix.Fstat(tree, &stat), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return os.Mkdir(path, 0o700)
	}
	return os.WriteFile(path, nil, 0o600)
}

// tuck pins folders and links. The kernel will not rename one that has something mounted on it
// anywhere in the namespace, so that is done to copies, out of sight under a cover near enough to be
// in any tree that holds them. Mounting them on themselves would break hard links and renames across them.
func (m *mounter) tuck(trees []int, cover string) {
	if len(trees) > 0 {
		m.do(cover, func() error { return mountEmpty(cover) })
	}
	for i, tree := range trees {
		place, lid := filepath.Join(cover, strconv.Itoa(i)), m.scratchName()
		m.do(lid, func() error { return createLike(tree, lid) })
		m.attach(tree, place)
		m.attach(m.clone(lid, visible), place)
	}
}

func (m *mounter) scratchName() string {
	m.files++
	return filepath.Join(scratch, strconv.Itoa(m.files))
}

// replace shows a file of this user's at path.
func (m *mounter) replace(path string, content []byte) {
	name := m.scratchName()
	m.do(path, func() error { return os.WriteFile(name, content, 0o600) })
	m.attach(m.clone(name, visible), path)
}

// adoptSSHConfig copies the files that ssh's system configuration includes. Root's files seem to be
// nobody's in an ordinary user's namespace, and ssh refuses to start on such a file.
func (m *mounter) adoptSSHConfig() {
	if os.Geteuid() == 0 {
		return
	}
	for _, name := range existing([]string{"/etc/ssh/ssh_config.d/*", "/etc/crypto-policies/back-ends/openssh.config"}) {
		if content, err := os.ReadFile(name); err == nil {
			m.replace(resolve(name), content)
		}
	}
}

// separateTerminals hides the user's other terminals, whose keystrokes the command could read. Its own
// keeps a name, as in a container.
func (m *mounter) separateTerminals(own string) {
	const pts, console = "/dev/pts", "/dev/console"
	if resolve(pts) == "" {
		return
	}
	if within(own, pts) && resolve(own) != "" && resolve(console) != "" {
		m.attach(m.clone(own, visible), console)
	}
	m.do(pts, func() error {
		return unix.Mount("devpts", pts, "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0600")
	})
}
