package backup_test

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"gw/audit"
	"gw/audit/query"
	"gw/cmd/gw/internal/backup"
	"gw/gateway/gwtest"
	"gw/gateway/home"
	gwv1 "gw/proto/gw/v1"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func newKey(t *testing.T) *age.HybridIdentity {
	key, err := age.GenerateHybridIdentity()
	must(t, err)
	return key
}

// stoppedHome has an active run, a finished one and a sealed file.
func stoppedHome(t *testing.T) home.Dir {
	g := gwtest.Start(t, gwtest.Options{Secrets: map[string]string{"token": "s3cret-api-token-value"}})
	g.NewRun(&gwv1.CreateRunRequest{RunId: "live"})
	g.NewRun(&gwv1.CreateRunRequest{RunId: "over"})
	g.Expire("over")
	_, err := g.Admin.RotateLog(t.Context(), &gwv1.RotateLogRequest{})
	must(t, err)
	g.Stop()
	return g.Home
}

func logOf(dir home.Dir) []string { return query.Paths(string(dir), dir.Path(audit.CurrentFile)) }

func write(t *testing.T, dir home.Dir, key *age.HybridIdentity) []byte {
	var file bytes.Buffer
	must(t, backup.Write(t.Context(), &file, dir, logOf(dir), key.Recipient()))
	return file.Bytes()
}

func TestRestoreGivesTheHomeBackWithItsRunsEnded(t *testing.T) {
	dir, key, elsewhere := stoppedHome(t), newKey(t), t.TempDir()
	must(t,
		os.WriteFile(filepath.Join(elsewhere, "whitelist"), []byte("vite\n"), 0o644),
		os.Symlink(elsewhere, dir.Path("janitor")), os.Symlink(".", dir.Path("loop")), os.Symlink("gone", dir.Path("dangling")),
		os.WriteFile(dir.Path("on event é"), []byte("#!/bin/sh\n"), 0o755))
	// Each home is a file system of its own.
	restored := home.Dir(t.TempDir())
	must(t, restored.Prepare(), os.Mkdir(restored.Path("lost+found"), 0o700), os.CopyFS(dir.Path("lost+found"), os.DirFS(elsewhere)))
	file := write(t, dir, key)

	ended, err := backup.Restore(t.Context(), bytes.NewReader(file), restored, key)
	if must(t, err); !slices.Equal(ended, []string{"live"}) {
		t.Errorf("ended %q", ended)
	}
	for name, mode := range map[string]os.FileMode{
		"gw.toml": 0o600, "secrets.age": 0o600, "secrets.key": 0o600, "audit.key": 0o600, "proxy-ca.pem": 0o600,
		filepath.Base(logOf(dir)[0]): 0o600, "janitor/whitelist": 0o600, "on event é": 0o700,
	} {
		want, wantErr := os.ReadFile(dir.Path(name))
		got, gotErr := os.ReadFile(restored.Path(name))
		info, statErr := os.Lstat(restored.Path(name))
		if must(t, wantErr, gotErr, statErr); !bytes.Equal(got, want) || info.Mode() != mode {
			t.Errorf("%s differs, or has mode %v", name, info.Mode())
		}
	}

	files, err := query.OpenFiles(logOf(restored))
	must(t, err)
	defer files.Close()
	for id, want := range map[string]gwv1.EndCause{"live": gwv1.EndCause_END_CAUSE_RESTORE, "over": gwv1.EndCause_END_CAUSE_EXPIRE} {
		if run, err := files.Run(id); err != nil || run.GetEnded().GetCause() != want {
			t.Errorf("%s: %v, %v", id, run, err)
		}
	}
	stored, err := os.ReadFile(restored.Path(audit.CurrentFile))
	if digest := sha256.Sum256(file); err != nil || !bytes.Contains(stored, digest[:]) {
		t.Errorf("the log does not hold the backup's digest: %v", err)
	}

	if _, err := backup.Restore(t.Context(), bytes.NewReader(file), restored, key); err == nil || !strings.Contains(err.Error(), "overwrites nothing") {
		t.Errorf("a second restore: %v", err)
	}
}

func archiveOf(t *testing.T, key *age.HybridIdentity, headers ...*tar.Header) []byte {
	var file bytes.Buffer
	encrypted, err := age.Encrypt(&file, key.Recipient())
	must(t, err)
	compressed, err := zstd.NewWriter(encrypted)
	must(t, err)
	archive := tar.NewWriter(compressed)
	for _, header := range headers {
		must(t, archive.WriteHeader(header))
	}
	must(t, archive.Close())
	// Padding puts the archive's end several of age's chunks before the file's.
	_, err = io.CopyN(compressed, rand.Reader, 400<<10)
	must(t, err, compressed.Close(), encrypted.Close())
	return file.Bytes()
}

func TestAFailedRestoreLeavesNothing(t *testing.T) {
	dir, key, parent := stoppedHome(t), newKey(t), t.TempDir()
	good := write(t, dir, key)
	flipped := bytes.Clone(good)
	flipped[len(flipped)-1] ^= 1
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"empty":       {nil, "not a backup"},
		"other key":   {write(t, dir, newKey(t)), "does not open"},
		"cut short":   {good[:len(good)-1], "cannot be unpacked"},
		"cut late":    {archiveOf(t, key)[:390<<10], "cannot be unpacked"},
		"flipped":     {flipped, "cannot be unpacked"},
		"climbing":    {archiveOf(t, key, &tar.Header{Name: "../../../out"}), "not a plain file"},
		"absolute":    {archiveOf(t, key, &tar.Header{Name: filepath.Join(parent, "out")}), "not a plain file"},
		"link":        {archiveOf(t, key, &tar.Header{Name: "a", Typeflag: tar.TypeSymlink, Linkname: parent}), "not a plain file"},
		"hard link":   {archiveOf(t, key, &tar.Header{Name: "a", Typeflag: tar.TypeLink, Linkname: dir.Config()}), "not a plain file"},
		"twice":       {archiveOf(t, key, &tar.Header{Name: "a"}, &tar.Header{Name: "a"}), "exists"},
		"no log":      {archiveOf(t, key, &tar.Header{Name: "gw.toml"}), "no audit log"},
		"damaged log": {archiveOf(t, key, &tar.Header{Name: audit.CurrentFile}), "cannot be used"},
	} {
		_, err := backup.Restore(t.Context(), bytes.NewReader(c.file), home.Dir(filepath.Join(parent, "state", "gw")), key)
		if left, _ := os.ReadDir(parent); err == nil || !strings.Contains(err.Error(), c.want) || len(left) > 0 {
			t.Errorf("%s: %v, leaving %v", name, err, left)
		}
	}
}

func TestAnInterruptedBackupFails(t *testing.T) {
	dir := stoppedHome(t)
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	if err := backup.Write(ctx, new(bytes.Buffer), dir, logOf(dir), newKey(t).Recipient()); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}
