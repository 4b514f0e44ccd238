package backup

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"gw/audit"
	"gw/audit/verify"
	"gw/gateway/home"
	gwv1 "gw/proto/gw/v1"
	"gw/runstate"
)

// Restore makes a home, which must be missing or empty, from a backup. It returns the runs that it ended.
// No daemon can serve the log before their endings are in it. After an error, nothing is left.
func Restore(ctx context.Context, from io.Reader, dir home.Dir, identities ...age.Identity) (ended []string, err error) {
	if err := Vacant(dir); err != nil {
		return nil, err
	}
	digest := sha256.New()
	plain, err := age.Decrypt(io.TeeReader(interruptible{ctx, from}, digest), identities...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, errors.New("that does not open this backup; give its passphrase, or --identity FILE if it was made with --recipient")
	} else if err != nil {
		return nil, errors.New("this is not a backup, or its beginning is damaged; give a file that `gw backup` wrote")
	}

	// It is inside the home, which may be a mount point or lie in a folder that is not its user's.
	staging := dir.Path(audit.RestoreFolder)
	made := missing(string(dir))
	defer func() {
		if err != nil {
			for _, folder := range made {
				_ = os.Remove(folder)
			}
		}
	}()
	if err := dir.Prepare(); err != nil {
		return nil, err
	}
	if err := os.Mkdir(staging, 0o700); err != nil {
		return nil, err
	}
	defer os.RemoveAll(staging)
	if err := unpack(plain, staging); err != nil {
		return nil, fmt.Errorf("the backup cannot be unpacked, so nothing was restored: %w", err)
	}
	if ended, err = endRuns(ctx, staging, digest.Sum(nil)); err != nil {
		return nil, err
	}
	return ended, moveUp(staging)
}

// Vacant fails unless a restore may use the home.
func Vacant(dir home.Dir) error {
	entries, err := os.ReadDir(string(dir))
	if _, err := os.Lstat(dir.Path(audit.RestoreFolder)); err == nil {
		return fmt.Errorf("a restore into %s has not finished; if it was interrupted, move that home away and try again", dir)
	}
	for _, entry := range entries {
		if entry.Name() != lostAndFound {
			return fmt.Errorf("%s holds %s, and a restore overwrites nothing; move that home away, or choose another with --home", dir, entry.Name())
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// missing lists the folders of a path that do not exist, innermost first.
func missing(path string) []string {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return append([]string{path}, missing(filepath.Dir(path))...)
}

func unpack(plain io.Reader, into string) error {
	decompressed, err := zstd.NewReader(plain, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decompressed.Close()
	for archive := tar.NewReader(decompressed); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// Only at its very end does age know that the file is whole.
			_, err := io.Copy(io.Discard, decompressed)
			return err
		} else if err != nil {
			return err
		}
		if header.Typeflag != tar.TypeReg || !filepath.IsLocal(header.Name) {
			return fmt.Errorf("its entry %q is not a plain file inside the home", header.Name)
		}
		if err := createFile(filepath.Join(into, header.Name), 0o600|fs.FileMode(header.Mode)&0o100, archive); err != nil {
			return err
		}
	}
}

func createFile(path string, mode fs.FileMode, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}

// endRuns ends whatever was active, since the backup cannot know what was revoked after it was made.
func endRuns(ctx context.Context, dir string, digest []byte) (ended []string, err error) {
	if _, err := os.Stat(filepath.Join(dir, audit.CurrentFile)); err != nil {
		return nil, errors.New("the archive holds no audit log; give a file that `gw backup` wrote")
	}
	clock, err := runstate.SystemClock()
	if err != nil {
		return nil, err
	}
	log, err := audit.Open(audit.Options{Dir: dir, Verify: verify.AtStart})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	by := &gwv1.Caller{Uid: new(uint32(os.Geteuid())), Pid: uint32(os.Getpid())}
	restored := &gwv1.Record_HomeRestored{HomeRestored: &gwv1.HomeRestored{BackupDigest: digest, By: by}}
	if err := log.Append(&gwv1.Record{Time: clock.Now().Wall, Event: restored}).Wait(); err != nil {
		return nil, err
	}
	runs, err := runstate.Open(log, clock, runstate.Events{})
	if err != nil {
		return nil, err
	}
	defer runs.Close()
	ending := runs.EndAll(runstate.Order{Cause: gwv1.EndCause_END_CAUSE_RESTORE, By: by})
	for _, run := range ending.Runs {
		ended = append(ended, run.ID())
	}
	slices.Sort(ended)
	return ended, ending.Wait(ctx)
}

// moveUp empties a folder into its parent. The log's key goes first and the log last: in between, a
// daemon refuses to start.
func moveUp(staging string) (err error) {
	entries, err := os.ReadDir(staging)
	if err != nil {
		return err
	}
	dir, names := filepath.Dir(staging), []string{audit.PrivateKeyFile}
	for _, entry := range entries {
		if name := entry.Name(); name != audit.PrivateKeyFile && name != audit.CurrentFile {
			names = append(names, name)
		}
	}
	for _, name := range append(names, audit.CurrentFile) {
		target := filepath.Join(dir, name)
		if len(missing(target)) == 0 {
			return fmt.Errorf("%s appeared during the restore; stop the gateway, move that home away, and try again", target)
		}
		if err := os.Rename(filepath.Join(staging, name), target); err != nil {
			return err
		}
		defer func() {
			if err != nil {
				_ = os.RemoveAll(target)
			}
		}()
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}
