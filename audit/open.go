package audit

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/google/uuid"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/sys/unix"

	"gw/audit/internal/boltread"
	"gw/audit/internal/logfile"
	"gw/audit/internal/store"
	"gw/channels/textfile"
	gwv1 "gw/proto/gw/v1"
)

// The files of a log in its folder, besides the sealed ones.
const (
	CurrentFile    = logfile.CurrentFile
	PublicKeyFile  = logfile.PublicKeyFile
	PrivateKeyFile = logfile.PrivateKeyFile
	// LockFile is a file of its own because rotation replaces the current file. It also says how far the log has come.
	LockFile = "audit.lock"
	// RestoreFolder is where a backup is unpacked. No new log begins beside it.
	RestoreFolder = ".restoring"
	// A file is built under one of these names, and then renamed.
	firstFile = CurrentFile + ".first"
	nextFile  = CurrentFile + store.DraftSuffix
)

// Open opens the log in a folder for writing, or creates it and its keys if none of them is there.
// Actions that a crash left running are ended as unknown.
func Open(options Options) (*Log, error) {
	options.RotateAt = cmp.Or(options.RotateAt, DefaultRotateAt)
	if options.Now == nil {
		options.Now = time.Now
	}
	l := &Log{
		options: options, ended: &endedRuns{dir: options.Dir},
		wake: make(chan struct{}, 1), rotated: make(chan struct{}, 1), errands: make(chan func(*writer)), stopped: make(chan struct{}),
	}
	l.queue.batch = newBatch(0)
	lock, err := takeLock(l.path(LockFile))
	if err != nil {
		return nil, err
	}
	w := &writer{Log: l, lock: lock, currentPath: l.path(CurrentFile)}
	owed, err := w.open()
	if err != nil {
		_ = w.closeFiles()
		return nil, err
	}
	// A full disk is no reason not to start: runs must still be able to end.
	w.report(w.commit(owed))
	go w.run()
	return l, nil
}

func (l *Log) path(name string) string { return filepath.Join(l.options.Dir, name) }

// open returns the records that the last writer owes.
func (w *writer) open() (owed []*Commit, err error) {
	if !store.Exists(w.path(CurrentFile)) {
		if err := w.create(); err != nil {
			return nil, err
		}
	}
	file, err := logfile.Open(w.path(CurrentFile))
	if err != nil {
		return nil, w.unusable(err)
	}
	defer file.Close()
	signer, err := w.check(file)
	if err != nil {
		return nil, w.unusable(err)
	}
	if err := CheckNewest(w.options.Dir, file.Head); err != nil {
		return nil, err
	}
	if err := w.ended.open(file); err != nil {
		return nil, w.unusable(err)
	}
	d, err := store.Open(w.path(CurrentFile))
	if err != nil {
		return nil, w.unusable(err)
	}
	w.current = &current{DB: d, signer: signer, now: w.options.Now, first: file.First, head: file.Head}
	w.head, w.size, w.rotateAt = file.Head, d.Used(), w.current.base()+w.options.RotateAt
	if w.ahead, err = w.current.load(); err != nil {
		return nil, w.unusable(err)
	}
	if w.committed, err = w.current.load(); err != nil {
		return nil, w.unusable(err)
	}
	if owed, err = w.endsOfRunning(); err != nil {
		return nil, w.unusable(err)
	}
	w.lost = w.lostLockdown()
	if w.lost != nil {
		owed = append(owed, &Commit{record: &gwv1.Record{Time: w.options.Now().UnixNano(), Event: &gwv1.Record_LockdownChanged{LockdownChanged: w.lost}}})
	}
	return owed, w.undoRotation()
}

// load builds the state of the last commit from the file.
func (c *current) load() (*logfile.State, error) {
	s := logfile.NewState(c.Get)
	return s, c.View(func(t *boltread.Tree) error { return s.Load(t, c.first, c.head) })
}

// endsOfRunning closes what a crash left running. Nobody heard what runs on at an upstream stop.
func (w *writer) endsOfRunning() (ends []*Commit, err error) {
	err = w.current.View(func(t *boltread.Tree) error {
		for _, action := range w.ahead.RunningInOrder() {
			start, err := logfile.ReadRecord(t, action.Seq)
			if err != nil {
				return err
			}
			ended := &gwv1.ActionEnded{ActionId: action.ActionId, Outcome: gwv1.Outcome_OUTCOME_UNKNOWN, Effect: gwv1.Effect_EFFECT_POSSIBLE, Usage: action.Usage}
			if logfile.NeedsStop(logfile.Beginning(start)) {
				ended.RemoteStop = gwv1.RemoteStop_REMOTE_STOP_UNCONFIRMED
			}
			ends = append(ends, &Commit{record: &gwv1.Record{Time: w.options.Now().UnixNano(), Event: &gwv1.Record_ActionEnded{ActionEnded: ended}}})
		}
		return nil
	})
	return ends, err
}

// check makes sure that the file is whole, and that it belongs with the keys and the sealed files.
func (w *writer) check(file *logfile.File) (signer note.Signer, err error) {
	if signer, w.keyInfo, err = readSigner(w.path(PrivateKeyFile)); err != nil {
		return nil, err
	}
	w.key = file.Opened.GetPublicKey()
	if _, err := note.NewVerifier(w.key); err != nil {
		return nil, fmt.Errorf("record %d names no key", file.First)
	}
	if !signed(file.Head, signer) {
		return nil, fmt.Errorf("its head was not signed with %s", w.path(PrivateKeyFile))
	}
	if w.options.Verify != nil {
		if err := w.options.Verify(file.Path, w.key); err != nil {
			return nil, err
		}
	}
	for first, path := range logfile.Numbered(w.options.Dir, logfile.SealedName) {
		if first >= file.First && !store.SameFile(path, file.Path) {
			return nil, fmt.Errorf("it is older than the sealed file %s", path)
		}
	}
	if !store.Exists(w.path(PublicKeyFile)) {
		return signer, w.writeKey(PublicKeyFile, w.key, 0o644)
	}
	public, err := textfile.Read(w.path(PublicKeyFile))
	if err == nil && strings.TrimSpace(string(public)) != w.key {
		err = fmt.Errorf("%s is damaged, or the key of another log", w.path(PublicKeyFile))
	}
	return signer, err
}

func readSigner(path string) (note.Signer, os.FileInfo, error) {
	info, statErr := os.Stat(path)
	secret, err := textfile.Read(path)
	if err := cmp.Or(err, statErr); err != nil {
		return nil, nil, fmt.Errorf("its private key cannot be read: %w", err)
	}
	signer, err := note.NewSigner(strings.TrimSpace(string(secret)))
	if err != nil {
		return nil, nil, fmt.Errorf("%s is not a private key", path)
	}
	return signer, info, nil
}

// signed relies on Ed25519 signing the same text alike each time.
func signed(head Checkpoint, signer note.Signer) bool {
	again := head
	return again.Sign(signer, head.Time) == nil && again.Text == head.Text
}

// writeKey drafts the file beside its place: no key may pass through $TMPDIR, and no start may depend on it.
func (w *writer) writeKey(name, text string, mode os.FileMode) error {
	return renameio.WriteFile(w.path(name), []byte(text+"\n"), mode, renameio.WithTempDir(w.options.Dir))
}

func (w *writer) unusable(cause error) error {
	if slices.ContainsFunc([]error{ErrInUse, store.ErrForeignLock, ErrNewerFormat, fs.ErrPermission}, func(err error) bool { return errors.Is(cause, err) }) {
		return cause
	}
	return fmt.Errorf("the audit log cannot be used: %w. Nothing was changed. Put the right files back, or keep the evidence "+
		"by moving %s to another folder: gw then begins a new log with a new key, in which no earlier run or token is valid", cause, w.path("audit*"))
}

// create writes the keys between building the first file and naming it. So keys without any file mean
// that the log was lost, and never that a first start was interrupted.
func (w *writer) create() error {
	if store.Exists(w.path(RestoreFolder)) {
		return fmt.Errorf("a restore into %s has not finished; if it was interrupted, move that home away and run `gw restore` again", w.options.Dir)
	}
	hasKeys := store.Exists(w.path(PrivateKeyFile)) || store.Exists(w.path(PublicKeyFile))
	if hasKeys && !store.Exists(w.path(firstFile)) || store.Exists(w.ended.path()) || len(logfile.Numbered(w.options.Dir, logfile.SealedName)) > 0 {
		return w.unusable(fmt.Errorf("%s is missing beside the log's other files", w.path(CurrentFile)))
	}
	secret, public, err := note.GenerateKey(rand.Reader, "gw")
	if err != nil {
		return err
	}
	signer, err := note.NewSigner(secret)
	if err != nil {
		return err
	}
	b, err := beginFile(w.path(firstFile), signer, w.options.Now, Checkpoint{LogID: uuid.NewString()}, public)
	if err != nil {
		return unwritable(err)
	}
	err = errors.Join(b.finish(), b.Close())
	if err == nil {
		err = errors.Join(w.writeKey(PrivateKeyFile, secret, 0o600), w.writeKey(PublicKeyFile, public, 0o644), store.SyncDir(w.options.Dir))
	}
	if err != nil {
		return unwritable(err)
	}
	return errors.Join(os.Rename(w.path(firstFile), w.path(CurrentFile)), store.SyncDir(w.options.Dir))
}

func takeLock(path string) (*os.File, error) {
	return store.Lock(path, os.O_RDWR|os.O_CREATE, unix.LOCK_EX|unix.LOCK_NB)
}
