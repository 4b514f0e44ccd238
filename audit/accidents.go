package audit

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	gwv1 "gw/proto/gw/v1"
)

// lockdownFile exists during a lockdown and holds its ID. Moving audit* away leaves it, so a new log begins locked.
const lockdownFile = "lockdown"

// isAt reports whether path still leads to an open file. It says yes if it cannot tell.
func isAt(file os.FileInfo, path string) bool {
	now, err := os.Stat(path)
	return err == nil && os.SameFile(file, now) || err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR)
}

// keepFiles makes sure that the next start would open the file that is being written. It mends what it can:
// the open file is whole, wherever its name went. Unless all is set, it looks no further if that file is in place.
func (w *writer) keepFiles(all bool) error {
	path := w.path(CurrentFile)
	inPlace := isAt(w.current.info, path)
	if inPlace && !all && w.misplaced == nil {
		return nil
	}
	w.misplaced = w.keepKeyAndLock()
	if w.misplaced != nil || inPlace {
		return w.misplaced
	}
	old := w.current
	restored, aside, err := old.putBack(path)
	if err != nil {
		w.misplaced = fmt.Errorf("%s was moved, replaced or removed while in use, and gw cannot write it again (%w); "+
			"make room for a copy of it, or move the same file back", path, err)
		return w.misplaced
	}
	next := &current{database: restored, signer: old.signer, now: old.now, first: old.first, head: old.head}
	ahead, aheadErr := next.load()
	committed, err := next.load()
	if err := cmp.Or(aheadErr, err); err != nil {
		return errors.Join(unsure(err), restored.db.Close())
	}
	w.mu.Lock()
	w.current, w.ahead, w.committed = next, ahead, committed
	w.mu.Unlock()
	_ = old.db.Close()
	detail := path + " was moved or removed while in use, so gw wrote it again; any moved copy is out of date"
	if aside != "" {
		detail = path + " was replaced while in use, so gw wrote it again and kept the other file as " + aside
	}
	w.Append(&gwv1.Record{Time: w.options.Now().UnixNano(), Event: &gwv1.Record_Notice{Notice: &gwv1.Notice{Kind: "log_put_back", Detail: []byte(detail)}}})
	if w.options.OnRepair != nil {
		w.options.OnRepair(detail)
	}
	return nil
}

// keepKeyAndLock fails if the folder is no longer this log's: then it may be meant for a new one.
func (w *writer) keepKeyAndLock() error {
	if !isAt(w.keyInfo, w.path(PrivateKeyFile)) {
		signer, info, err := readSigner(w.path(PrivateKeyFile))
		if err != nil || !signed(w.current.head, signer) {
			return fmt.Errorf("%s was moved, replaced or removed while in use, so nothing can be recorded; put the log's files back "+
				"before the gateway stops, and it goes on by itself", w.path(PrivateKeyFile))
		}
		w.keyInfo = info
	}
	if info, err := w.lock.Stat(); err != nil || isAt(info, w.path(LockFile)) {
		return err
	}
	lock, err := takeLock(w.path(LockFile))
	if err != nil {
		return fmt.Errorf("%s was removed while in use, and cannot be taken again (%w); stop any other gateway of this home", w.path(LockFile), err)
	}
	_ = unlock(w.lock)
	w.lock, w.marked = lock, 0
	return nil
}

// putBack copies the open file to path, and opens the copy. A file that is in the way gets the name aside.
func (d *database) putBack(path string) (restored *database, aside string, err error) {
	draft := path + draftSuffix
	defer os.Remove(draft)
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, "", err
	}
	_, err = io.Copy(file, io.NewSectionReader(d.file, 0, d.used))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return nil, "", err
	}
	if restored, err = openDatabase(draft); err != nil {
		return nil, "", err
	}
	if exists(path) {
		aside = path + ".replaced-" + time.Now().UTC().Format("20060102T150405.000")
		err = os.Link(path, aside)
	}
	if err == nil {
		err = errors.Join(os.Rename(draft, path), syncDir(filepath.Dir(path)))
	}
	if err != nil {
		return nil, "", errors.Join(err, restored.db.Close())
	}
	return restored, aside, nil
}

// mark notes in the lock file how far the log has come. It is never ahead of the log, so it needs no sync.
func (w *writer) mark() {
	if head := w.current.head; head.Records != w.marked {
		_, _ = w.lock.WriteAt(fmt.Appendf(nil, "%s %020d\n", head.LogID, head.Records), 0) // An older mark is still true.
		w.marked = head.Records
	}
}

// checkMark fails if an older copy has taken the current file's place, in which ended runs would be active again.
func (w *writer) checkMark(head Checkpoint) error {
	var logID string
	var records uint64
	if _, err := fmt.Fscan(w.lock, &logID, &records); err != nil || logID != head.LogID || records <= head.Records {
		return nil //nolint:nilerr // Without a mark there is nothing to compare.
	}
	return fmt.Errorf("%s ends at record %d, but this log had reached record %d: it is an older copy, in which runs that have ended "+
		"may be active. Put the newest file back. To go on without those records, remove %s and run `gw runs expire --all`",
		w.path(CurrentFile), head.Records, records, w.path(LockFile))
}

// noteLockdown keeps lockdownFile in step. A failure must not keep the log from recording the lockdown.
func (w *writer) noteLockdown(change *gwv1.LockdownChanged) {
	if change.GetLocked() {
		_ = os.WriteFile(w.path(lockdownFile), []byte(change.Id), 0o600)
	} else {
		_ = os.Remove(w.path(lockdownFile))
	}
	_ = syncDir(w.options.Dir)
}

// lostLockdown returns the lockdown that the folder knows of and the log does not, or nil.
func (w *writer) lostLockdown() *gwv1.LockdownChanged {
	noted, locked := exists(w.path(lockdownFile)), w.ahead.Lockdown.GetLocked()
	if locked && !noted {
		w.noteLockdown(w.ahead.Lockdown)
	}
	if locked || !noted {
		return nil
	}
	id, _ := os.ReadFile(w.path(lockdownFile)) // It is empty if the disk was full.
	return &gwv1.LockdownChanged{
		Locked: true, Id: cmp.Or(strings.TrimSpace(string(id)), uuid.NewString()),
		Note: []byte("this home was locked down, and the log had no record of it"),
	}
}
