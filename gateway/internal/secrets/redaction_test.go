package secrets

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gw/channels/textfile"
)

func wantRedacted(t *testing.T, s *Store, want bool, values ...string) {
	t.Helper()
	for _, value := range values {
		if got := s.redactor.Contains([]byte(value)); got != want {
			t.Errorf("%s: redacted is %v", value, got)
		}
	}
}

// outwait gives the redactor the time, and then the occasion, to forget what it may.
func outwait(s *Store) {
	time.Sleep(2 * time.Hour)
	s.redactor.Add(fmt.Append(nil, time.Now()))
}

// useFile makes a new file the source of the secret, and reads it.
func useFile(t *testing.T, s *Store, value string, version uint64) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "token")
	check(t, os.WriteFile(path, []byte(value), 0o600))
	s.SetSources(map[string]Source{"a": {File: path}})
	expect(t, s, value, version)
}

func TestReplacedValuesStayRedacted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		s := open(t, dir)
		set(t, s, "replaced-value")
		set(t, s, "renewed-value")
		check(t, renew(s, 2, "current-value", recorded))
		useFile(t, s, "first-file-value", 3)
		check(t, renew(s, 3, "renewed-file-value", recorded))
		useFile(t, s, "second-file-value", 4)
		s.SetSources(nil)
		check(t, s.Renew(t.Context(), "a", 2, func([]byte) ([]byte, error) {
			set(t, s, "newest-value")
			return []byte("overtaken-value"), nil
		}, recorded))
		outwait(s)
		saved := []string{"replaced-value", "renewed-value", "current-value", "renewed-file-value", "newest-value"}
		wantRedacted(t, s, true, append(saved, "first-file-value", "second-file-value", "overtaken-value")...)
		wantRedacted(t, open(t, dir), true, saved...)
	})
}

func TestOnlyTheOldestValuesAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, t.TempDir())
		for i := range keepOld + 2 {
			set(t, s, fmt.Sprintf("value-%d-of-a", i))
		}
		outwait(s)
		wantRedacted(t, s, false, "value-0-of-a")
		wantRedacted(t, s, true, "value-1-of-a", "value-9-of-a")

		for i := range uint64(keepOld + 1) {
			useFile(t, s, fmt.Sprintf("value-%d-of-file", i), keepOld+3+i)
		}
		outwait(s)
		wantRedacted(t, s, false, "value-0-of-file")
		wantRedacted(t, s, true, "value-1-of-file", "value-8-of-file")
	})
}

func TestTheFilesArePrivateAndHoldNoSourcesValue(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	set(t, s, "stored-value")
	useFile(t, s, "file-value", 2)
	wantRedacted(t, open(t, dir), false, "file-value")
	for _, name := range []string{keyName, storeName} {
		info, err := os.Stat(filepath.Join(dir, name))
		check(t, err)
		content, _ := os.ReadFile(filepath.Join(dir, name))
		if info.Mode().Perm() != 0o600 || bytes.Contains(content, []byte("last_version")) {
			t.Errorf("%s has mode %v, or is not encrypted", name, info.Mode())
		}
	}
	if err := s.Remove("stored-value", recorded); err == nil || strings.Contains(err.Error(), "stored-value") {
		t.Errorf("a value in the place of a name: %v", err)
	}
}

func TestAnUnusableRenewalKeepsTheValue(t *testing.T) {
	s := open(t, t.TempDir())
	set(t, s, "first-value")
	for _, value := range []string{"", strings.Repeat("x", textfile.MaxSecret+1)} {
		if renew(s, 1, value, recorded) == nil {
			t.Errorf("a value of %d bytes was taken", len(value))
		}
		expect(t, s, "first-value", 1)
	}
}

func TestASourceThatWasReplacedWhileItWasAskedGivesNothing(t *testing.T) {
	s := open(t, t.TempDir())
	s.SetSources(map[string]Source{"a": {Command: []string{"echo", "late-value"}}})
	replaced := s.source("a")
	useFile(t, s, "file-value", 1)
	if got, err := s.getSourced(t.Context(), replaced); err != nil || string(got.Value) != "file-value" {
		t.Errorf("got %q, %v", got.Value, err)
	}
}
