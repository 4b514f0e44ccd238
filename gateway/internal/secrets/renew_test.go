package secrets

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"gw/channels/textfile"
)

func TestRenewalsTakeTurns(t *testing.T) {
	s := open(t, t.TempDir())
	set(t, s, "first-value")
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if err := s.Renew(t.Context(), "a", 1, func(old []byte) ([]byte, error) { return fmt.Appendf(nil, "%s+", old), nil }, recorded); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	expect(t, s, "first-value++++++++", 1)
	check(t, s.Renew(t.Context(), "a", 1, func([]byte) ([]byte, error) {
		set(t, s, "second-value")
		return []byte("overtaken"), nil
	}, recorded))
	expect(t, s, "second-value", 2)
}

// smallDisk returns a folder on a file system of 1 MiB. To mount that, it runs the test again in
// namespaces of its own, and then returns "" to the first process.
func smallDisk(t *testing.T) string {
	if dir := os.Getenv("GW_TEST_SMALL_DISK"); dir != "" {
		check(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"))
		return dir
	}
	unshare := []string{"--map-root-user", "--mount"}
	if err := exec.Command("unshare", append(unshare, "true")...).Run(); err != nil && os.Getenv("CI") == "" {
		t.Skip("no user namespaces: ", err)
	}
	again := exec.Command("unshare", append(unshare, os.Args[0], "-test.run=^"+t.Name()+"$")...)
	again.Env = append(os.Environ(), "GW_TEST_SMALL_DISK="+t.TempDir())
	if output, err := again.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return ""
}

func TestAFullDiskLosesNoGrant(t *testing.T) {
	dir := smallDisk(t)
	if dir == "" {
		return
	}
	s, filler := open(t, dir), filepath.Join(dir, "filler")
	fill := func() {
		if err := os.WriteFile(filler, make([]byte, 2<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk gives %v", err)
		}
	}
	set(t, s, "first-value")
	fill()
	err := s.Renew(t.Context(), "a", 1, func([]byte) ([]byte, error) {
		t.Error("the value was spent with no room for the next")
		return nil, nil
	}, recorded)
	if !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}

	check(t, os.Remove(filler))
	largest := strings.Repeat("0123456789abcdef", textfile.MaxSecret/16)
	check(t, s.Renew(t.Context(), "a", 1, func([]byte) ([]byte, error) {
		fill()
		return []byte(largest), nil
	}, recorded))
	if got, err := open(t, dir).Get(t.Context(), "a"); string(got.Value) != largest {
		t.Errorf("after a restart the value is %.20q, %v", got.Value, err)
	}
}

func TestAGrantThatIsOnlyInMemoryIsReportedAndSavedLater(t *testing.T) {
	for name, later := range map[string]func(*Store){
		"by itself": func(*Store) { time.Sleep(time.Minute) },
		"on Close":  func(s *Store) { check(t, s.Close()) },
	} {
		synctest.Test(t, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "home")
			check(t, os.Mkdir(dir, 0o700))
			s := open(t, dir)
			set(t, s, "first-value")
			err := s.Renew(t.Context(), "a", 1, func([]byte) ([]byte, error) { return []byte("renewed-value"), os.Rename(dir, dir+".away") }, recorded)
			if err == nil || renew(s, 1, "never-obtained", recorded) == nil {
				t.Error("the disk's failure was not reported")
			}
			time.Sleep(time.Minute + time.Millisecond)
			if problems := s.Problems(); len(problems) != 1 || !strings.Contains(problems[0], "only in memory") {
				t.Errorf("the problems are %q", problems)
			}
			check(t, os.Rename(dir+".away", dir))
			later(s)
			if problems := s.Problems(); problems != nil {
				t.Errorf("%s: the problems are %q", name, problems)
			}
			expect(t, open(t, dir), "renewed-value", 1)
			if drafts, _ := filepath.Glob(filepath.Join(dir, ".*")); drafts != nil {
				t.Errorf("%q are left", drafts)
			}
			check(t, s.Close())
			if renew(s, 1, "too-late", recorded) == nil {
				t.Error("a closed store lent its secret")
			}
		})
	}
}

func TestACheckSeesTheCleanedValueAndCanRefuseIt(t *testing.T) {
	s := open(t, t.TempDir())
	set(t, s, "first-value")
	_, err := s.Set("a", []byte("\ufeffrefused-value\r\n"), unrecorded, func(name string, value []byte) error {
		return fmt.Errorf("%s has %d bytes", name, len(value))
	})
	if err == nil || err.Error() != "a has 13 bytes" {
		t.Errorf("got %v", err)
	}
	expect(t, s, "first-value", 1)
	wantRedacted(t, s, false, "refused-value")
}
