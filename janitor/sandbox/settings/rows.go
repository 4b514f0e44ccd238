package settings

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Row is one path of the table.
type Row struct {
	// Path is absolute, or starts with ~.
	Path string
	Use  Use
	// Clean is set for a Setting.
	Clean Cleaner
	// Carried names the values of a JSON or TOML Setting that the next run keeps, unless the original sets them.
	// A name is a path of keys, in which * is any key. None of them may make a program run anything.
	Carried []string
	// Watched is set for a Setting that its program rewrites by itself. The summary then names the file only if one
	// of these values has changed.
	Watched []string
	// Supply may be set for a Setting or a Login. It makes the file if there is none.
	Supply Supplier
}

// Rows expands the table with this process's variables.
func Rows() (rows []Row) {
	for _, g := range table {
		for path := range strings.FieldsSeq(g.paths) {
			if path = expandFirst(path); path != "" {
				rows = append(rows, Row{path, g.use, g.clean, strings.Fields(g.carried), strings.Fields(g.watched), g.supply})
			}
		}
	}
	return rows
}

func expandFirst(path string) string {
	if path[0] != '$' {
		return path
	}
	variable, rest, _ := strings.Cut(path[1:], "/")
	dir := cmp.Or(Moved(variable), Folders[variable])
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, rest)
}

// Moved returns the absolute path that a variable names, or "". Of a list, such as GOPATH, it is the first.
func Moved(variable string) string {
	if path, _, _ := strings.Cut(os.Getenv(variable), ":"); filepath.IsAbs(path) && path != os.DevNull {
		return filepath.Clean(path)
	}
	return ""
}

// IsCache reports whether a path with no row of its own is a cache, to judge by its name.
func IsCache(path string) bool {
	dir, name := filepath.Split(path)
	matches := func(pattern string) bool {
		matched, _ := filepath.Match(pattern, name)
		return matched
	}
	return slices.ContainsFunc(cacheNames, matches) || (dir == "/tmp/" || dir == "/var/tmp/") && slices.ContainsFunc(temporaryCaches, matches)
}

// maxSize bounds a settings file.
const maxSize = 64 << 20

// Read reads a plain file. It neither waits for a pipe nor fills the memory, whatever a run has put at the path.
func Read(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxSize {
		return nil, errors.New("it is not a plain file of up to 64 MiB")
	}
	text := make([]byte, info.Size())
	_, err = io.ReadFull(file, text)
	return text, err
}
