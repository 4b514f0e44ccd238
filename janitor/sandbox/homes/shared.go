package homes

import (
	"os"
	"strings"
)

// sharedFile lists every path that a run has been able to change. Each ends with a NUL.
const sharedFile = "shared"

// Shared returns the paths that any run has been able to change, so that the links in them are not the user's word.
func (s Store) Shared() (map[string]bool, error) {
	text, err := os.ReadFile(s.path(sharedFile))
	if err != nil && !os.IsNotExist(err) {
		return nil, err
	}
	paths := map[string]bool{}
	for path := range strings.SplitSeq(string(text), "\x00") {
		paths[path] = true
	}
	return paths, nil
}

// Share adds a path to those that Shared returns.
func (s Store) Share(path string) error { return appendTo(s.path(sharedFile), path+"\x00") }
