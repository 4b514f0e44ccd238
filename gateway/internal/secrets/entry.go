package secrets

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"
)

// A replaced value may still work upstream, so the last few of each name stay redacted.
const (
	keepOld    = 8
	keepOldFor = 90 * 24 * time.Hour
)

type entries map[string]entry

// entry is all that is kept of a name. It outlives the secret, so that no version is used twice.
type entry struct {
	LastVersion uint64   `json:"last_version"`
	Stored      revision `json:"stored,omitzero"`
	// Sourced has a value only once that was renewed. The source's own value is never saved:
	// Origin, its digest, is enough to tell when it changes.
	Sourced revision   `json:"sourced,omitzero"`
	Origin  string     `json:"origin,omitempty"`
	Old     []revision `json:"old,omitempty"`
}

type revision struct {
	Version uint64    `json:"version,omitempty"`
	Value   []byte    `json:"value,omitempty"`
	Updated time.Time `json:"updated"`
}

func (e *entry) next(value []byte) revision {
	e.LastVersion++
	return revision{e.LastVersion, value, time.Now()}
}

func (e *entry) supersede(value []byte) {
	if value != nil {
		e.Old = appendRecent(e.Old, revision{Value: value, Updated: time.Now()})
	}
}

func appendRecent[T any](list []T, item T) []T {
	return append(slices.Clone(list[max(0, len(list)+1-keepOld):]), item)
}

// with returns a copy that has e under name, and lacks the old values that are no longer recent.
func (all entries) with(name string, e entry) entries {
	next := entries{}
	for name, e := range all {
		e.Old = slices.DeleteFunc(slices.Clone(e.Old), func(old revision) bool { return time.Since(old.Updated) > keepOldFor })
		next[name] = e
	}
	next[name] = e
	return next
}

func digest(value []byte) string { return fmt.Sprintf("%x", sha256.Sum256(value)) }
