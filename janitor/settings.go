package janitor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"gw/channels/textfile"
)

// Mode is whether a sweep signals.
type Mode string

// The modes.
const (
	DryRun  Mode = "dry_run"
	Enforce Mode = "enforce"
)

// Mode reads policy_mode, and says why the mode is what it is. Nothing else turns killing on.
func (j Janitor) Mode() (mode Mode, why string) {
	path := j.path("policy_mode")
	text, err := os.ReadFile(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return DryRun, path + " does not exist"
	case err != nil:
		return DryRun, err.Error()
	case strings.TrimSuffix(string(text), "\n") != string(Enforce):
		return DryRun, fmt.Sprintf("%s holds %+.40q, not exactly enforce", path, text)
	}
	return Enforce, path + " says so"
}

// Whitelist returns the entries, one a line in the file. White space around an entry does not count.
func (j Janitor) Whitelist() ([]string, error) {
	path := j.path("whitelist")
	// A link to nowhere is a list that cannot be read, not the lack of one.
	if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	text, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the whitelist: %w; make it a readable file, or remove it", err)
	}
	var entries []string
	for line := range strings.SplitSeq(string(text), "\n") {
		if strings.ContainsAny(line, notText) {
			return nil, fmt.Errorf("cannot read the whitelist: %s is not UTF-8 at %+.40q; save it as UTF-8", path, line)
		}
		if line != "" {
			entries = append(entries, line)
		}
	}
	return entries, nil
}

// trimEntry gives an entry as Whitelist reads it back.
func trimEntry(entry string) string { return string(textfile.Trim([]byte(entry))) }

// notText matches NUL, and any byte that is not UTF-8.
const notText = "\x00\uFFFD"

// ErrBadEntry means that the text cannot be an entry of the whitelist.
var ErrBadEntry = errors.New("a whitelist entry is one line of text, and not empty; give a part of the command line to spare")

// AddToWhitelist adds an entry, unless it is there.
func (j Janitor) AddToWhitelist(entry string) error {
	return j.editWhitelist(entry, func(entries []string, entry string) ([]string, error) {
		if slices.Contains(entries, entry) {
			return entries, nil
		}
		return append(entries, entry), nil
	})
}

// RemoveFromWhitelist removes an entry, which must be there.
func (j Janitor) RemoveFromWhitelist(entry string) error {
	return j.editWhitelist(entry, func(entries []string, entry string) ([]string, error) {
		if !slices.Contains(entries, entry) {
			return nil, fmt.Errorf("%q is not on the whitelist; see `gw janitor whitelist list`", entry)
		}
		return slices.DeleteFunc(entries, func(other string) bool { return other == entry }), nil
	})
}

func (j Janitor) editWhitelist(entry string, edit func(entries []string, entry string) ([]string, error)) error {
	if entry = trimEntry(entry); entry == "" || strings.ContainsAny(entry, "\r\n"+notText) {
		return ErrBadEntry
	}
	lock, err := j.lock("whitelist.lock", unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	entries, err := j.Whitelist()
	if err == nil {
		entries, err = edit(entries, entry)
	}
	if err != nil {
		return err
	}
	path := j.path("whitelist")
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return renameio.WriteFile(path, []byte(strings.Join(append(entries, ""), "\n")), 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// lock holds until the file is closed or the process dies.
func (j Janitor) lock(name string, how int) (*os.File, error) {
	file, err := j.open(name, os.O_RDWR)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
