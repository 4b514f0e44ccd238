package secrets

import "gw/channels/redact"

// Empty stands in for a store that cannot be opened, so that runs can still be ended. It holds nothing,
// and nothing may be stored in it.
func Empty(r *redact.Redactor) *Store {
	s := &Store{redactor: r}
	s.sources.Store(new(map[string]*source))
	s.publish(nil)
	return s
}
