package main

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestRunGuardsGit(t *testing.T) {
	t.Parallel()
	scripts, _ := filepath.Glob("testdata/git/*.sh")
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".sh"), func(t *testing.T) {
			t.Parallel()
			asEachUser(t, func(_ *testing.T, user *runUser) {
				user.script(script, user.read("testdata/git/prelude.bash")+user.read(script))
			})
		})
	}
}
