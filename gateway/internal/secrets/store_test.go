package secrets

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"gw/channels/keyfile"
	"gw/channels/redact"
	"gw/channels/textfile"
)

func recorded(uint64) error   { return nil }
func unrecorded(uint64) error { return os.ErrClosed }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(dir, redact.New())
	check(t, err)
	return s
}

func set(t *testing.T, s *Store, value string) {
	t.Helper()
	_, err := s.Set("a", []byte(value), recorded)
	check(t, err)
}

func renew(s *Store, version uint64, value string, record Recorder) error {
	return s.Renew(context.Background(), "a", version, func([]byte) ([]byte, error) { return []byte(value), nil }, record)
}

func expect(t *testing.T, s *Store, value string, version uint64) {
	t.Helper()
	got, err := s.Get(t.Context(), "a")
	if err != nil || string(got.Value) != value || got.Version != version || !s.redactor.Contains(got.Value) {
		t.Errorf("got %q, version %d, %v; want %q, version %d, and redacted", got.Value, got.Version, err, value, version)
	}
}

func TestChangesSurviveARestart(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	set(t, s, "first-value")
	check(t, s.Remove("a", recorded))
	set(t, s, "second-value")
	if _, err := s.Set("a", []byte("unrecorded"), unrecorded); err == nil || s.Remove("a", unrecorded) == nil {
		t.Error("a change succeeded without its record")
	}
	if renew(s, 1, "stale-renewal", recorded) == nil {
		t.Error("a replaced version was lent")
	}
	expect(t, open(t, dir), "second-value", 2)
	if renew(s, 2, "renewed-value", unrecorded) == nil {
		t.Error("the failed record was not reported")
	}
	s = open(t, dir)
	expect(t, s, "renewed-value", 2)
	if !s.redactor.Contains([]byte("first-value")) {
		t.Error("a removed value is no longer redacted")
	}
	check(t, os.Remove(filepath.Join(dir, keyName)))
	if _, err := Open(dir, redact.New()); err == nil {
		t.Error("opened without its key")
	}
	if left, _ := os.ReadDir(dir); len(left) != 1 {
		t.Errorf("the folder holds %v, not the store alone", left)
	}
}

func TestValuesAreCleanedOrRefused(t *testing.T) {
	s := open(t, t.TempDir())
	for i, value := range []string{" \u200bsecret\u00a0\n", "\ufeffsecret\r\n", "\xff\xfes\x00e\x00c\x00r\x00e\x00t\x00\n\x00"} {
		set(t, s, value)
		expect(t, s, "secret", uint64(i+1))
	}
	for name, value := range map[string]string{"empty": "\n", "large": strings.Repeat("x", textfile.MaxSecret+1), "bad name": "value", "ghp_Zq8vT3mK1xWb7Rj4Ln0c": "value"} {
		if _, err := s.Set(name, []byte(value), recorded); err == nil || strings.Contains(err.Error(), "ghp_") {
			t.Errorf("%s: %v", name, err)
		}
	}
	key, _, err := keyfile.Generate()
	check(t, err)
	set(t, s, strings.ReplaceAll(string(key), "\n", "\r\n  "))
	expect(t, s, string(key), 4)
	set(t, s, "Bag Attributes\r  "+strings.ReplaceAll(string(key), "\n", "\r  "))
	expect(t, s, "Bag Attributes\n"+string(key), 5)
}

func TestFileSource(t *testing.T) {
	dir, path := t.TempDir(), filepath.Join(t.TempDir(), "token")
	start := func() *Store {
		s := open(t, dir)
		s.SetSources(map[string]Source{"a": {File: path, Cache: time.Nanosecond}})
		return s
	}
	check(t, os.WriteFile(path, []byte("first-value\n"), 0o600))
	s := start()
	expect(t, s, "first-value", 1)
	check(t, renew(s, 1, "renewed-value", recorded))
	s = start()
	expect(t, s, "renewed-value", 1)
	check(t, os.WriteFile(path, []byte("second-value"), 0o600))
	expect(t, s, "second-value", 2)
	if _, err := s.Set("a", []byte("other"), recorded); err == nil {
		t.Errorf("setting a sourced secret: %v", err)
	}
}

func TestCommandSource(t *testing.T) {
	s := open(t, t.TempDir())
	counting := []string{"sh", "-c", `echo >>"$0"; echo value-$(wc -l <"$0")`, filepath.Join(t.TempDir(), "calls")}
	s.SetSources(map[string]Source{"a": {Command: counting}})
	var group sync.WaitGroup
	for range 20 {
		group.Go(func() { expect(t, s, "value-1", 1) })
	}
	group.Wait()
	if n := testing.AllocsPerRun(10, func() { _, _ = s.Get(t.Context(), "a") }); n != 0 {
		t.Errorf("a cached value takes %v allocations", n)
	}
	for want, source := range map[string]Source{
		"exit status 3":  {Command: []string{"sh", "-c", "echo printed; echo printed >&2; exit 3"}},
		"did not finish": {Command: []string{"sh", "-c", "echo printed; sleep 30"}, Timeout: 50 * time.Millisecond},
		"64 KiB":         {Command: []string{"yes", "printed"}},
	} {
		s.SetSources(map[string]Source{"a": source})
		if _, err := s.Get(t.Context(), "a"); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "printed") {
			t.Errorf("want %q and no output, got %v", want, err)
		}
	}
}
