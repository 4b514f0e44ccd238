package secrets

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"gw/channels/textfile"

	"filippo.io/age"
	"github.com/google/renameio/v2"
)

const (
	keyName   = "secrets.key"
	storeName = "secrets.age"
	format    = 1
)

// file is the store on disk: a document in JSON, encrypted with age.
type file struct {
	dir string
	key *age.HybridIdentity
}

type document struct {
	Format  int     `json:"format"`
	Secrets entries `json:"secrets"`
}

func openFile(dir string) (*file, entries, error) {
	f, path := &file{dir: dir}, filepath.Join(dir, storeName)
	sealed, err := os.ReadFile(path)
	fresh := errors.Is(err, fs.ErrNotExist)
	if err != nil && !fresh {
		return nil, nil, fmt.Errorf("cannot read the secret store: %w; check its owner and mode", err)
	}
	if err := f.loadKey(fresh); err != nil {
		return nil, nil, err
	}
	drafts, _ := fs.Glob(os.DirFS(dir), "."+storeName+"[0-9]*") // A killed gateway can leave these.
	for _, name := range drafts {
		os.Remove(filepath.Join(dir, name))
	}
	if fresh {
		return f, nil, cmp.Or(f.replace(nil, nil, nil), f.syncDir())
	}
	plain, err := f.decrypt(sealed)
	var doc document
	if err == nil {
		err = json.Unmarshal(plain, &doc)
	}
	if doc.Format > format {
		return nil, nil, fmt.Errorf("the secret store %s has format %d, which needs a newer gw; upgrade gw", path, doc.Format)
	}
	if err != nil || doc.Format != format { // the cause is left out, as it may quote the contents
		return nil, nil, fmt.Errorf("the secret store %s is damaged, or %s is not its key; restore both from a backup, or move them away and set the secrets again", path, keyName)
	}
	return f, doc.Secrets, nil
}

func (f *file) loadKey(mayCreate bool) error {
	path := filepath.Join(f.dir, keyName)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) && mayCreate {
		f.key, err = age.GenerateHybridIdentity()
		if err != nil {
			return err
		}
		return cmp.Or(f.write(keyName, []byte(f.key.String()+"\n"), nil, nil), f.syncDir())
	}
	if err != nil {
		return fmt.Errorf("cannot read the secret store's key: %w; restore it from a backup, or move %s away and set the secrets again", err, storeName)
	}
	text, err = textfile.CleanSecret(text)
	if err == nil {
		f.key, err = age.ParseHybridIdentity(string(text))
	}
	if err != nil {
		return fmt.Errorf("the secret store's key %s is damaged; restore it from a backup", path)
	}
	return nil
}

func (f *file) decrypt(sealed []byte) ([]byte, error) {
	r, err := age.Decrypt(bytes.NewReader(sealed), f.key)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

func (f *file) replace(all entries, reserved *renameio.PendingFile, approve func() error) error {
	var sealed bytes.Buffer
	w, err := age.Encrypt(&sealed, f.key.Recipient())
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(w).Encode(document{format, all}), w.Close()); err != nil {
		return err
	}
	return f.write(storeName, sealed.Bytes(), reserved, approve)
}

func (f *file) draft(name string) (*renameio.PendingFile, error) {
	return renameio.NewPendingFile(filepath.Join(f.dir, name), renameio.WithTempDir(f.dir), renameio.WithStaticPermissions(0o600))
}

// reserve returns a draft of the store that already occupies the disk space for one more value.
func (f *file) reserve() (*renameio.PendingFile, error) {
	size := int64(2 * textfile.MaxSecret) // JSON holds a value in base64.
	if info, err := os.Stat(filepath.Join(f.dir, storeName)); err == nil {
		size += info.Size()
	}
	draft, err := f.draft(storeName)
	if err != nil {
		return nil, saveError(err)
	}
	_, err = io.CopyN(draft, rand.Reader, size) // Some file systems give zeros no space.
	if err := cmp.Or(err, draft.Sync()); err != nil {
		return nil, errors.Join(saveError(err), draft.Cleanup())
	}
	return draft, nil
}

// write replaces a file atomically, through pending or else a new draft. The change is durable after
// syncDir. It asks approve, if there is one, when only the rename is left, so that a full disk does not
// fail a change that is already recorded.
func (f *file) write(name string, data []byte, pending *renameio.PendingFile, approve func() error) (err error) {
	if pending == nil {
		pending, err = f.draft(name)
		if err != nil {
			return saveError(err)
		}
	}
	defer pending.Cleanup() //nolint:errcheck // At worst a private file is left.
	_, err = pending.WriteAt(data, 0)
	if err := cmp.Or(err, pending.Truncate(int64(len(data))), pending.Sync()); err != nil {
		return saveError(err)
	}
	if approve != nil {
		if err := approve(); err != nil {
			return err
		}
	}
	return saveError(pending.CloseAtomicallyReplace())
}

func (f *file) syncDir() error {
	dir, err := os.Open(f.dir)
	if err != nil {
		return saveError(err)
	}
	defer dir.Close()
	return saveError(dir.Sync())
}

func saveError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot save the secret store: %w; check that its folder is writable and the disk has room", err)
}
