// Package query reads the audit log: a gateway's own while it is written (Live), or files that nobody is writing (Files).
package query

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"gw/audit"
	"gw/audit/internal/boltread"
	"gw/audit/internal/logfile"
	"gw/audit/internal/store"
)

// Files reads logs that nobody is writing: the files of one log, or of several nodes of a fleet.
// It trusts their records and indexes; package verify checks them.
type Files struct {
	// Progress, if set, is told now and then about how many records Actions or Export has passed.
	Progress func(done, total uint64)
	files    []*logfile.File
	chains   []chain
	// ended holds, by log, where else its ended runs are, newest first.
	ended map[string][]*boltread.File
}

// chain is the files at hand of one log, oldest first. There may be gaps.
type chain []*logfile.File

// pageLength is how many records are read at once, and passed between two reports of progress.
const pageLength = 4096

// Paths returns the files of the log in a folder, oldest first. The last is current, which may be a
// snapshot kept elsewhere, and which an archive of sealed files lacks.
func Paths(dir, current string) []string {
	sealed := logfile.Numbered(dir, logfile.SealedName)
	if f, err := logfile.Open(current); err == nil {
		// A snapshot is older than what was sealed since. Beside the current file itself, that would be a rollback.
		maps.DeleteFunc(sealed, func(first uint64, path string) bool {
			return first >= f.First && (filepath.Dir(current) != filepath.Clean(dir) || isCopiedAt(f, path))
		})
		_ = f.Close()
	}
	var paths []string
	for _, first := range slices.Sorted(maps.Keys(sealed)) {
		paths = append(paths, sealed[first])
	}
	if len(paths) > 0 && !store.Exists(current) && !store.Exists(filepath.Join(dir, logfile.PrivateKeyFile)) {
		return paths
	}
	return append(paths, current)
}

// isCopiedAt recognises what a crash in a rotation leaves, also in a copy of the folder.
func isCopiedAt(f *logfile.File, path string) bool {
	other, err := logfile.Open(path)
	return err == nil && other.Close() == nil && other.Head.Text == f.Head.Text
}

// OpenFiles opens files given in any order. The error is audit.ErrInUse if a gateway is writing one of the files.
func OpenFiles(paths []string) (_ *Files, err error) {
	var files []*logfile.File
	defer func() {
		if err != nil {
			_ = closeFiles(files)
		}
	}()
	for _, path := range paths {
		f, err := logfile.Open(path)
		if err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	return Join(files)
}

// Join takes over open files, given in any order. After an error the result holds them, but reads none.
func Join(files []*logfile.File) (*Files, error) {
	slices.SortFunc(files, func(a, b *logfile.File) int {
		return cmp.Or(cmp.Compare(a.Head.LogID, b.Head.LogID), cmp.Compare(a.First, b.First))
	})
	joined := &Files{files: files, ended: map[string][]*boltread.File{}}
	var chains []chain
	for i, f := range files {
		switch before := files[max(i-1, 0)]; {
		case i == 0 || before.Head.LogID != f.Head.LogID:
			chains = append(chains, nil)
		case f.First <= before.Head.Records:
			return joined, fmt.Errorf("%s and %s both hold record %d of one log: one is a copy, or the log was rolled back", before.Path, f.Path, f.First)
		case f.Opened.PublicKey != before.Opened.PublicKey:
			// A fleet's reviewer trusts several keys, and each only for its own log.
			return joined, fmt.Errorf("%s and %s name one log and two keys: one of them was forged or changed", before.Path, f.Path)
		}
		chains[len(chains)-1] = append(chains[len(chains)-1], f)
	}
	joined.chains = chains
	return joined, nil
}

// Logs returns the files of each log, oldest first.
func (f *Files) Logs() (logs [][]*logfile.File) {
	for _, c := range f.chains {
		logs = append(logs, c)
	}
	return logs
}

// Total counts the records in the files.
func (f *Files) Total() uint64 { return countRecords(f.files) }

func countRecords(files []*logfile.File) (total uint64) {
	for _, f := range files {
		total += f.Head.Records - f.First + 1
	}
	return total
}

// AddEndedRuns lets Run and Runs also answer for the sealed files that have left a log's folder, from what the
// gateway keeps of them there. That is not signed, and nothing verifies it.
func (f *Files) AddEndedRuns(dir string) error {
	if f.Missing() == 0 {
		return nil
	}
	pending := logfile.Numbered(dir, logfile.PendingName)
	var paths []string
	for _, first := range slices.Backward(slices.Sorted(maps.Keys(pending))) {
		paths = append(paths, pending[first])
	}
	for _, path := range append(paths, filepath.Join(dir, logfile.EndedRunsFile)) {
		opened, err := boltread.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		var head audit.Checkpoint
		err = opened.View(func(t *boltread.Tree) (err error) { head, err = logfile.ReadHead(t); return err })
		f.ended[head.LogID] = append(f.ended[head.LogID], opened)
		if err != nil {
			return err
		}
	}
	return nil
}

// Unchanged fails if a gateway has written to one of the files since it was opened.
func (f *Files) Unchanged() error {
	for _, opened := range f.files {
		if opened.Changed() {
			return fmt.Errorf("%s: %w", opened.Path, boltread.ErrChanged)
		}
	}
	return nil
}

func (c chain) newest() *logfile.File { return c[len(c)-1] }

// Close closes the files.
func (f *Files) Close() error {
	err := closeFiles(f.files)
	for _, files := range f.ended {
		err = errors.Join(err, closeFiles(files))
	}
	return err
}

func closeFiles[F io.Closer](files []F) error {
	var err error
	for _, f := range files {
		err = errors.Join(err, f.Close())
	}
	return err
}

// Missing counts the earlier records that are in none of the files.
func (f *Files) Missing() (records uint64) {
	for _, c := range f.chains {
		records += c.newest().Head.Records - countRecords(c)
	}
	return records
}

// Checkpoints returns the signed head of each log.
func (f *Files) Checkpoints() []audit.Checkpoint {
	var heads []audit.Checkpoint
	for _, c := range f.chains {
		heads = append(heads, c.newest().Head)
	}
	return heads
}

// meter returns what to call after each step of a walk, where a step passes about so many records.
func (f *Files) meter(records uint64) func() {
	done, total := uint64(0), countRecords(f.files)
	return func() {
		done += records
		if f.Progress != nil && done%pageLength == 0 {
			f.Progress(min(done, total), total)
		}
	}
}
