package secrets

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"gw/channels"
	"gw/channels/textfile"
)

const saveRetryInterval = time.Second

// Renew lends a secret to an exchange that may rotate it, and keeps the result under the same
// version. A name's exchanges take turns and each gets the latest value, as a provider may revoke a
// grant whose old token comes back. A sourced secret keeps the result until the source's value changes.
//
// Losing the result would lose the grant, so the exchange begins only once disk space is reserved for
// it. If the disk or the record fails all the same, the result takes effect and Renew returns an error.
func (s *Store) Renew(ctx context.Context, name string, version uint64, exchange func([]byte) ([]byte, error), record Recorder) error {
	s.renewing.RLock()
	defer s.renewing.RUnlock()
	turn, _ := s.turns.LoadOrStore(name, new(sync.Mutex))
	turn.(*sync.Mutex).Lock()
	defer turn.(*sync.Mutex).Unlock()
	old, err := s.Get(ctx, name)
	if err == nil && (s.closed || old.Version != version) {
		err = fmt.Errorf("the secret %q was replaced or the gateway is stopping; try again", name)
	}
	if err := cmp.Or(err, s.saveAgain()); err != nil {
		return err
	}
	reserved, err := s.file.reserve()
	if err != nil {
		return fmt.Errorf("the secret %q was not used, because its renewal could be lost: %w", name, err)
	}
	defer reserved.Cleanup() //nolint:errcheck // The next Open removes what is left.
	value, err := exchange(old.Value)
	if err != nil || bytes.Equal(value, old.Value) {
		return err
	}
	if len(value) == 0 || len(value) > textfile.MaxSecret {
		return fmt.Errorf("the provider's new value for the secret %q is empty or over 64 KiB; check the service's token URL", name)
	}
	s.redactor.AddUntil(time.Now().Add(keepOldFor), value)
	s.mu.Lock()
	defer s.mu.Unlock()
	e, src := s.entry(name), s.source(name)
	current := &e.Stored
	if src != nil {
		current = &e.Sourced
	}
	if current.Version != version {
		return nil
	}
	e.supersede(current.Value)
	current.Value, current.Updated = value, time.Now()
	if src != nil {
		src.cached.Store(&answer{secret: Secret{name, version, value}, until: time.Now().Add(src.cacheTime())})
	}
	s.publish(s.entries.Load().with(name, e))
	return errors.Join(s.save(reserved), record(version))
}

// save writes what has already taken effect. After a failure it keeps trying. The caller holds s.mu.
func (s *Store) save(reserved *renameio.PendingFile) error {
	err := cmp.Or(s.file.replace(*s.entries.Load(), reserved, nil), s.file.syncDir())
	if err == nil {
		s.unsaved.Store(nil)
		return nil
	}
	s.unsaved.Store(&err)
	if s.retry == nil {
		s.retry = time.AfterFunc(saveRetryInterval, func() { _ = channels.Catch(s.saveAgain) }) // Problems reports the failure.
	}
	s.retry.Reset(saveRetryInterval)
	return err
}

func (s *Store) saveAgain() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.unsaved.Load() == nil {
		return nil
	}
	return s.save(nil)
}

// Problems describes what the operator must mend. It never blocks.
func (s *Store) Problems() []string {
	if err := s.unsaved.Load(); err != nil {
		return []string{fmt.Sprintf("a change to the secrets, such as a renewed OAuth2 grant, is only in memory and is lost if gw stops: %v", *err)}
	}
	return nil
}

// Close waits for the exchanges under way, whose results would otherwise be lost.
func (s *Store) Close() error {
	s.renewing.Lock()
	defer s.renewing.Unlock()
	err := s.saveAgain()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return err
}
