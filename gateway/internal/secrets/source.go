package secrets

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"gw/channels"
)

const (
	defaultTimeout      = 30 * time.Second // a password manager may wait for a fingerprint
	defaultFileCache    = time.Second
	defaultCommandCache = 5 * time.Minute
	failureCache        = 2 * time.Second
)

// Source is where a secret comes from instead of the store: a file, or else a command's output.
// Zero durations mean the defaults.
type Source struct {
	File    string        `toml:"file"`
	Command []string      `toml:"command"`
	Timeout time.Duration `toml:"timeout"`
	Cache   time.Duration `toml:"cache"`
}

func (s Source) kind() string {
	if s.File != "" {
		return "file"
	}
	return "command"
}

func (s Source) cacheTime() time.Duration {
	if s.File != "" {
		return cmp.Or(s.Cache, defaultFileCache)
	}
	return cmp.Or(s.Cache, defaultCommandCache)
}

// source is a Source in use.
type source struct {
	Source
	name   string
	flight singleflight.Group
	cached atomic.Pointer[answer]
	seen   [][]byte // its recent values; guarded by Store.mu
}

type answer struct {
	secret Secret
	err    error
	until  time.Time
}

func (src *source) fresh() *answer {
	if a := src.cached.Load(); a != nil && time.Until(a.until) > 0 {
		return a
	}
	return nil
}

func (src *source) refuseChange() error {
	return fmt.Errorf("the secret %q comes from a %s; change it there, or remove [secret.%[1]s] from gw.toml", src.name, src.kind())
}

// SetSources replaces the sources. One that did not change keeps its cached value.
// A source hides a stored secret of the same name.
func (s *Store) SetSources(sources map[string]Source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := make(map[string]*source, len(sources))
	for name, config := range sources {
		switch old := s.source(name); {
		case old == nil:
			next[name] = &source{Source: config, name: name}
		case reflect.DeepEqual(old.Source, config):
			next[name] = old
		default:
			next[name] = &source{Source: config, name: name, seen: old.seen}
		}
	}
	// A source that goes away takes no credential out of use upstream, so its values stay redacted.
	for name, old := range *s.sources.Load() {
		if next[name] == nil {
			for _, value := range old.seen {
				delete(s.redacted, string(value))
			}
		}
	}
	s.sources.Store(&next)
}

func (s *Store) getSourced(ctx context.Context, src *source) (Secret, error) {
	if a := src.fresh(); a != nil {
		return a.secret, a.err
	}
	// The fetch serves every waiter, so no one caller's context may end it.
	done := src.flight.DoChan("", func() (fetched any, _ error) {
		channels.Guard(func(failure error) { fetched = &answer{err: failure} }).Contain(func() { fetched = s.fetch(src) })
		return fetched, nil
	})
	select {
	case result := <-done:
		if a := result.Val.(*answer); a != nil {
			return a.secret, a.err
		}
		return s.Get(ctx, src.name)
	case <-ctx.Done():
		return Secret{}, fmt.Errorf("still waiting for the %s of the secret %q: %w", src.kind(), src.name, context.Cause(ctx))
	}
}

// fetch asks the source. It returns nil if the source was replaced meanwhile.
func (s *Store) fetch(src *source) *answer {
	if a := src.fresh(); a != nil {
		return a
	}
	value, err := src.read()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.source(src.name) != src {
		return nil
	}
	a := new(answer)
	if err != nil {
		a.err = fmt.Errorf("cannot get the secret %q: %w", src.name, err)
		a.until = time.Now().Add(min(failureCache, src.cacheTime()))
	} else {
		a.secret = s.adopt(src, value)
		a.until = time.Now().Add(src.cacheTime())
	}
	src.cached.Store(a)
	return a
}

// adopt gives a source's value its version, or puts the value that it was renewed to in its place.
func (s *Store) adopt(src *source, value []byte) Secret {
	if len(src.seen) == 0 || !slices.Equal(src.seen[len(src.seen)-1], value) {
		src.seen = appendRecent(src.seen, value)
		s.publish(*s.entries.Load())
	}
	e := s.entry(src.name)
	if origin := digest(value); origin != e.Origin {
		e.supersede(e.Sourced.Value)
		e.Origin, e.Sourced = origin, e.next(nil)
		s.publish(s.entries.Load().with(src.name, e))
		_ = s.save(nil) // Only a version number is at stake, which is no reason to refuse actions.
	}
	if e.Sourced.Value != nil {
		value = e.Sourced.Value
	}
	return Secret{src.name, e.Sourced.Version, value}
}
