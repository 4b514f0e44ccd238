package main

import (
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestAPushIsAskedOnceAndAKillKeepsItsRefs(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"https", "ssh"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			testscript.Run(t, testscript.Params{
				Dir: "testdata/push", Cmds: toolCommands(t), Setup: setUpTools,
				Condition: func(condition string) (bool, error) {
					if program, ok := strings.CutPrefix(condition, "lacks:"); ok {
						return lacks(program)
					}
					return condition == "over:"+transport, nil
				},
			})
		})
	}
}
