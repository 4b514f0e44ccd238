// Package backup writes a home as one encrypted file, and makes a home from such a file.
//
// A backup is a tar archive of plain files, compressed with zstd and encrypted with age. Only whoever can
// read the home can make one: the daemon has no call for it, as that would read credentials back.
package backup

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"gw/audit"
	"gw/gateway/home"
)

// lostAndFound is in a home that is a file system of its own, and belongs to root.
const lostAndFound = "lost+found"

// Write writes a backup of the home. The log's files are those of query.Paths, and nobody may be writing them.
func Write(ctx context.Context, to io.Writer, dir home.Dir, log []string, recipients ...age.Recipient) error {
	encrypted, err := age.Encrypt(to, recipients...)
	if err != nil {
		return err
	}
	compressed, err := zstd.NewWriter(encrypted, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	p := &packer{ctx: ctx, dir: dir, archive: tar.NewWriter(compressed)}
	if file, ok := to.(interface{ Stat() (fs.FileInfo, error) }); ok {
		p.output, _ = file.Stat()
	}
	if err := p.addHome(log); err != nil {
		_ = compressed.Close()
		return err
	}
	return errors.Join(p.archive.Close(), compressed.Close(), encrypted.Close())
}

type packer struct {
	ctx     context.Context
	dir     home.Dir
	archive *tar.Writer
	output  fs.FileInfo
}

func (p *packer) addHome(log []string) error {
	if err := p.add(".", nil); err != nil {
		return err
	}
	current := len(log) - 1
	for _, sealed := range log[:current] {
		if err := p.addFile(path.Base(sealed), sealed); err != nil {
			return err
		}
	}
	return p.addFile(audit.CurrentFile, log[current])
}

// add follows links, since a backup of a link to gw.toml would restore no configuration.
func (p *packer) add(name string, above []fs.FileInfo) error {
	info, err := os.Stat(p.dir.Path(name))
	switch {
	case errors.Is(err, fs.ErrNotExist) || ofLog(name) || name == lostAndFound:
		return nil
	case err != nil:
		return err
	case os.SameFile(info, p.output):
		return fmt.Errorf("a backup inside the home would be lost with it; write it outside %s", p.dir)
	case info.Mode().IsRegular():
		// The daemon's drafts come and go.
		if err := p.addFile(name, p.dir.Path(name)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	case info.IsDir() && !slices.ContainsFunc(above, func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }):
		entries, err := os.ReadDir(p.dir.Path(name))
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := p.add(path.Join(name, entry.Name()), append(above, info)); err != nil {
				return err
			}
		}
	}
	return nil
}

// ofLog reports whether the log's writer may replace the file, or take it further than the snapshot.
func ofLog(name string) bool {
	sealed, _ := path.Match("audit-"+strings.Repeat("[0-9]", 12)+".db", name)
	return sealed || slices.Contains([]string{audit.CurrentFile, audit.CurrentFile + ".next", audit.LockFile, home.DaemonLockFile}, name)
}

func (p *packer) addFile(name, source string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := p.archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}); err != nil {
		return err
	}
	if _, err = io.CopyN(p.archive, interruptible{p.ctx, file}, info.Size()); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was read; try again", source)
	}
	return err
}

type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(buffer []byte) (int, error) {
	if err := context.Cause(r.ctx); err != nil {
		return 0, err
	}
	return r.Reader.Read(buffer)
}
