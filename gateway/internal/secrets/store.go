// Package secrets keeps a gateway's credentials: stored ones, encrypted at rest, and ones that come
// from a file or a command. It tells the redactor of every value before handing that value out.
package secrets

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"gw/channels/redact"
	"gw/channels/textfile"
	"gw/gateway/internal/naming"
	gwv1 "gw/proto/gw/v1"
)

// Secret is one value of a name. Value is shared, and must not be changed.
type Secret struct {
	Name    string
	Version uint64
	Value   []byte
}

// Recorder writes a change's audit record. It is called before the change takes effect, and its
// error cancels the change. It may read stored secrets, but not change any.
type Recorder func(version uint64) error

// Store is safe for concurrent use. Only one may be open on a folder.
type Store struct {
	file     *file
	redactor *redact.Redactor

	mu       sync.Mutex // held to replace the maps, which never change once published
	entries  atomic.Pointer[entries]
	sources  atomic.Pointer[map[string]*source]
	redacted map[string]bool // the values that the redactor knows on the store's behalf
	retry    *time.Timer     // saves what is only in memory
	closed   bool            // set with both locks held
	// unsaved is why the file lacks a change that has taken effect, or nil.
	unsaved atomic.Pointer[error]

	turns    sync.Map     // of a *sync.Mutex for each name that is renewed
	renewing sync.RWMutex // read-held by each renewal
}

// Open opens the store in dir, or creates it.
func Open(dir string, r *redact.Redactor) (*Store, error) {
	file, all, err := openFile(dir)
	if err != nil {
		return nil, err
	}
	s := Empty(r)
	s.file = file
	s.publish(all)
	return s, nil
}

// Empty stands in for a store that cannot be opened, so that runs can still be ended. Nothing may be stored in it.
func Empty(r *redact.Redactor) *Store {
	s := &Store{redactor: r}
	s.sources.Store(new(map[string]*source))
	s.entries.Store(new(entries))
	return s
}

// Get returns a name's value. It takes no lock unless a source must be asked.
func (s *Store) Get(ctx context.Context, name string) (Secret, error) {
	if src := s.source(name); src != nil {
		return s.getSourced(ctx, src)
	}
	if stored := s.entry(name).Stored; stored.Value != nil {
		return Secret{name, stored.Version, stored.Value}, nil
	}
	return Secret{}, fmt.Errorf("the secret %q is not set; run: gw secrets set %[1]s", name)
}

// Set stores a value as the name's next version, cleaned of what editors and shells add.
// Each check gets the cleaned value first, and can refuse it. Like record, it may only read the store.
func (s *Store) Set(name string, value []byte, record Recorder, checks ...func(name string, value []byte) error) (*gwv1.SecretInfo, error) {
	value, err := textfile.CleanSecret(value)
	if err != nil {
		return nil, fmt.Errorf("the value %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := naming.CheckSecretName(name); err != nil {
		return nil, err
	}
	if src := s.source(name); src != nil {
		return nil, src.refuseChange()
	}
	for _, check := range checks {
		if err := check(name, value); err != nil {
			return nil, err
		}
	}
	e := s.entry(name)
	e.supersede(e.Stored.Value)
	e.Stored = e.next(value)
	if err := s.commit(name, e, func() error { return record(e.Stored.Version) }); err != nil {
		return nil, err
	}
	return e.Stored.info(name, "store"), nil
}

// Remove deletes a stored secret. Its value stays redacted, and its versions are not used again.
func (s *Store) Remove(name string, record Recorder) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entry(name)
	removed := e.Stored
	if removed.Value == nil {
		if src := s.source(name); src != nil {
			return src.refuseChange()
		}
		return fmt.Errorf("there is no secret %q; see: gw secrets list", s.redactor.String(name))
	}
	e.supersede(removed.Value)
	e.Stored = revision{}
	return s.commit(name, e, func() error { return record(removed.Version) })
}

// List describes the secrets, by name. A source that was never asked has version 0.
func (s *Store) List() (list []*gwv1.SecretInfo) {
	all, sources := *s.entries.Load(), *s.sources.Load()
	for name, e := range all {
		if e.Stored.Value != nil && sources[name] == nil {
			list = append(list, e.Stored.info(name, "store"))
		}
	}
	for name, src := range sources {
		list = append(list, all[name].Sourced.info(name, src.kind()))
	}
	slices.SortFunc(list, func(a, b *gwv1.SecretInfo) int { return strings.Compare(a.Name, b.Name) })
	return list
}

func (r revision) info(name, source string) *gwv1.SecretInfo {
	info := &gwv1.SecretInfo{Name: name, Version: r.Version, Source: source}
	if !r.Updated.IsZero() {
		info.UpdatedAt = timestamppb.New(r.Updated)
	}
	return info
}

func (s *Store) entry(name string) entry    { return (*s.entries.Load())[name] }
func (s *Store) source(name string) *source { return (*s.sources.Load())[name] }

// commit makes a change durable and then visible, if approve agrees.
func (s *Store) commit(name string, e entry, approve func() error) error {
	all := s.entries.Load().with(name, e)
	if err := s.file.replace(all, nil, approve); err != nil {
		return err
	}
	s.publish(all)
	return s.file.syncDir()
}

// publish gives the redactor the values before anyone can Get a new value, and lets it forget what the
// store has forgotten, so that endless rotation takes no more memory.
func (s *Store) publish(all entries) {
	var values [][]byte
	for e := range maps.Values(all) {
		values = append(values, e.Stored.Value, e.Sourced.Value)
		for _, old := range e.Old {
			values = append(values, old.Value)
		}
	}
	for _, src := range *s.sources.Load() {
		values = append(values, src.seen...)
	}
	s.redactor.Add(values...)
	redacted := make(map[string]bool, len(values))
	for _, value := range values {
		redacted[string(value)] = true
	}
	for value := range s.redacted {
		if !redacted[value] {
			s.redactor.Retire([]byte(value))
		}
	}
	s.redacted = redacted
	s.entries.Store(&all)
}
