package secrets

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"

	"gw/channels/redact"
)

func TestList(t *testing.T) {
	s := open(t, t.TempDir())
	for _, name := range []string{"stored", "removed", "hidden", "stored"} {
		_, err := s.Set(name, []byte("value of "+name), recorded)
		check(t, err)
	}
	check(t, s.Remove("removed", recorded))
	s.SetSources(map[string]Source{"hidden": {File: "/absent"}, "asked": {Command: []string{"echo", "some-value"}}})
	_, err := s.Get(t.Context(), "asked")
	check(t, err)
	var got string
	for _, info := range s.List() {
		got += fmt.Sprintln(info.GetName(), info.GetSource(), info.GetVersion(), info.GetUpdatedAt() != nil)
	}
	if want := "asked command 1 true\nhidden file 0 false\nstored store 2 true\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestAFailureIsRememberedBriefly(t *testing.T) {
	s, path := open(t, t.TempDir()), filepath.Join(t.TempDir(), "token")
	s.SetSources(map[string]Source{"a": {File: path, Cache: time.Hour}})
	if _, err := s.Get(t.Context(), "a"); err == nil {
		t.Fatal("got a value from a missing file")
	}
	check(t, os.WriteFile(path, []byte("first-value"), 0o600))
	failure := s.source("a").cached.Load()
	if time.Until(failure.until) > failureCache {
		t.Errorf("the failure is kept until %v", failure.until)
	}
	failure.until = time.Now().Add(time.Hour)
	if _, err := s.Get(t.Context(), "a"); err == nil {
		t.Error("the source was asked again at once")
	}
	failure.until = time.Now()
	expect(t, s, "first-value", 1)
}

func TestAStoreThatCannotBeReadIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	set(t, s, "first-value")
	seal := func(text string) []byte {
		var sealed bytes.Buffer
		w, err := age.Encrypt(&sealed, s.file.key.Recipient())
		check(t, err)
		_, err = io.WriteString(w, text)
		check(t, err)
		check(t, w.Close())
		return sealed.Bytes()
	}
	good, err := os.ReadFile(filepath.Join(dir, storeName))
	check(t, err)
	flipped := bytes.Clone(good)
	flipped[len(flipped)-20] ^= 1
	otherKey, err := age.GenerateHybridIdentity()
	check(t, err)
	for _, test := range []struct {
		file    string
		content []byte
		want    string
	}{
		{storeName, nil, "damaged"},
		{storeName, good[:len(good)-1], "damaged"},
		{storeName, flipped, "damaged"},
		{storeName, seal(`{"format":1,"secrets":"first-value"}`), "damaged"},
		{storeName, seal(`{"format":2,"secrets":["first-value"]}`), "newer gw"},
		{keyName, []byte(otherKey.String()), "not its key"},
		{keyName, []byte("first-value"), "damaged"},
	} {
		path := filepath.Join(dir, test.file)
		check(t, os.WriteFile(path, test.content, 0o600))
		if _, err := Open(dir, redact.New()); err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "first-value") {
			t.Errorf("%s: got %v, want %q", test.file, err, test.want)
		}
		if after, _ := os.ReadFile(path); !bytes.Equal(after, test.content) {
			t.Errorf("%s was overwritten", test.file)
		}
		check(t, os.WriteFile(filepath.Join(dir, storeName), good, 0o600))
	}
}

// The grandchild holds a pipe open for as long as it lives.
func TestATimeoutEndsGrandchildren(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	check(t, syscall.Mkfifo(pipe, 0o600))
	reader, err := os.OpenFile(pipe, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	check(t, err)
	defer reader.Close()
	// On a loaded machine the time may be up before there is a grandchild.
	for timeout, said := 100*time.Millisecond, []byte(nil); len(said) == 0; timeout *= 2 {
		source := Source{Command: []string{"sh", "-c", `(trap '' TERM; echo begun; sleep 30; echo survived) >"$0" & wait`, pipe}, Timeout: timeout}
		if _, err := source.read(); err == nil || !strings.Contains(err.Error(), "did not finish") {
			t.Fatalf("got %v", err)
		}
		if said, err = io.ReadAll(reader); err != nil || bytes.Contains(said, []byte("survived")) {
			t.Fatalf("the grandchild said %q, %v", said, err)
		}
	}
}
