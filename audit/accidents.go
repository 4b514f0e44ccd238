package audit

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/uuid"

	"gw/audit/internal/store"
	gwv1 "gw/proto/gw/v1"
)

// lockdownFile exists during a lockdown and holds its ID. Moving audit* away leaves it, so a new log begins locked.
const lockdownFile = "lockdown"

// keepFiles makes sure that the next start would open the file that is being written. It mends what it can:
// the open file is whole, wherever its name went. Unless all is set, it looks no further if that file is in place.
func (w *writer) keepFiles(all bool) error {
	path := w.currentPath
	inPlace := w.current.IsAt(path)
	if inPlace && !all && w.misplaced == nil {
		return nil
	}
	w.misplaced = w.keepKeyAndLock()
	if w.misplaced != nil || inPlace {
		return w.misplaced
	}
	old := w.current
	restored, aside, err := old.CopyTo(path)
	if err != nil {
		w.misplaced = fmt.Errorf("%s was moved, replaced or removed while in use, and gw cannot write it again (%w); "+
			"make room for a copy of it, or move the same file back", path, err)
		return w.misplaced
	}
	next := &current{DB: restored, signer: old.signer, now: old.now, first: old.first, head: old.head}
	ahead, aheadErr := next.load()
	committed, err := next.load()
	if err := cmp.Or(aheadErr, err); err != nil {
		return errors.Join(store.Unsure(err), restored.Close())
	}
	w.mu.Lock()
	w.current, w.ahead, w.committed = next, ahead, committed
	w.mu.Unlock()
	_ = old.Close()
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
	if !store.IsAt(w.keyInfo, w.path(PrivateKeyFile)) {
		signer, info, err := readSigner(w.path(PrivateKeyFile))
		if err != nil || !signed(w.current.head, signer) {
			return fmt.Errorf("%s was moved, replaced or removed while in use, so nothing can be recorded; put the log's files back "+
				"before the gateway stops, and it goes on by itself", w.path(PrivateKeyFile))
		}
		w.keyInfo = info
	}
	if !store.Exists(w.path(PublicKeyFile)) {
		_ = w.writeKey(PublicKeyFile, w.key, 0o644) // No commit depends on it, and the next check tries again.
	}
	if info, err := w.lock.Stat(); err != nil || store.IsAt(info, w.path(LockFile)) {
		return err
	}
	lock, err := takeLock(w.path(LockFile))
	if err != nil {
		return fmt.Errorf("%s was removed while in use, and cannot be taken again (%w); stop any other gateway of this home", w.path(LockFile), err)
	}
	_ = store.Release(w.lock)
	w.lock, w.marked = lock, 0
	return nil
}

// mark notes in the lock file how far the log has come. It is never ahead of the log, so it needs no sync.
func (w *writer) mark() {
	if head := w.current.head; head.Records != w.marked {
		_, _ = w.lock.WriteAt(fmt.Appendf(nil, "%s %020d\n", head.LogID, head.Records), 0) // An older mark is still true.
		w.marked = head.Records
	}
}

// CheckNewest fails if the log in a folder had come further than this head. Then an older copy has taken the current
// file's place, in which ended runs would be active again.
func CheckNewest(dir string, head Checkpoint) error {
	lock := filepath.Join(dir, LockFile)
	mark, _ := os.ReadFile(lock)
	var logID string
	var records uint64
	if _, err := fmt.Sscanf(string(mark), "%s %d", &logID, &records); err != nil || logID != head.LogID || records <= head.Records {
		return nil //nolint:nilerr // Without a mark there is nothing to compare.
	}
	return fmt.Errorf("%s ends at record %d, but this log had reached record %d: it is an older copy, in which runs that have ended "+
		"may be active. Put the newest file back. To go on without those records, remove %s and run `gw runs expire --all`",
		filepath.Join(dir, CurrentFile), head.Records, records, lock)
}

// noteLockdown keeps lockdownFile in step. A failure must not keep the log from recording the lockdown.
func (w *writer) noteLockdown(change *gwv1.LockdownChanged) {
	if change.GetLocked() {
		_ = os.WriteFile(w.path(lockdownFile), []byte(change.Id), 0o600)
	} else {
		_ = os.Remove(w.path(lockdownFile))
	}
	_ = store.SyncDir(w.options.Dir)
}

// lostLockdown returns the lockdown that the folder knows of and the log does not, or nil.
func (w *writer) lostLockdown() *gwv1.LockdownChanged {
	noted, locked := store.Exists(w.path(lockdownFile)), w.ahead.Lockdown.GetLocked()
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
