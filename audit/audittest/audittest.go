// Package audittest checks the log that a test has left behind.
package audittest

import (
	"context"
	"path/filepath"
	"testing"

	"gw/audit"
	"gw/audit/query"
	"gw/audit/verify"
)

// Verify fails the test unless the closed log in dir verifies under the key beside it.
func Verify(t testing.TB, dir string) *verify.Report {
	t.Helper()
	key, err := verify.ReadKey(filepath.Join(dir, audit.PublicKeyFile))
	if err != nil {
		t.Fatal(err)
	}
	paths := query.Paths(dir, filepath.Join(dir, audit.CurrentFile))
	report, err := verify.Check(context.WithoutCancel(t.Context()), paths, verify.Options{Keys: []verify.Key{key}})
	if err != nil {
		t.Fatal(err)
	}
	if !report.OK || report.StartedAfterEnd != 0 {
		t.Errorf("the log does not verify: %q", report.Problems)
	}
	return report
}
