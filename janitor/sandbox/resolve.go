package sandbox

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// resolver follows links, and remembers what it found at each path.
type resolver map[string]node

// node is what lstat says of a path.
type node struct {
	// mode is 0 if nothing is there.
	mode uint32
	// target is a link's text.
	target string
}

func (n node) is(kind uint32) bool { return n.mode&unix.S_IFMT == kind }

func (r resolver) lstat(path string) node {
	n, known := r[path]
	if known {
		return n
	}
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) == nil {
		n.mode = stat.Mode
	}
	if n.is(unix.S_IFLNK) {
		n.target, _ = os.Readlink(path)
	}
	r[path] = n
	return n
}

// follow returns the link-free path that an absolute name leads to, which need not exist, and the links on the way.
func (r resolver) follow(name string) (path string, links []string) {
	const maxLinks = 40
	path = "/"
	for rest := name; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(path, part)
		switch n := r.lstat(next); {
		case n.mode == 0 || len(links) == maxLinks:
			r[filepath.Join(next, rest)] = node{}
			return filepath.Join(next, rest), links
		case n.target == "":
			path = next
		default:
			links, rest = append(links, next), n.target+"/"+rest
			if filepath.IsAbs(n.target) {
				path = "/"
			}
		}
	}
	return path, links
}
