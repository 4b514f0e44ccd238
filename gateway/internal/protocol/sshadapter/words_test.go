package sshadapter

import (
	"slices"
	"testing"
)

func FuzzCommand(f *testing.F) {
	f.Add(`a "b\"c" 'd e' f\*`)
	f.Fuzz(func(t *testing.T, command string) {
		if r, err := NewRequest("build", command); err == nil && r.Words() != nil {
			if sent, _ := splitWords(joinWords(r.Words(), false), false); !slices.Equal(sent, r.Words()) {
				t.Fatalf("%q was checked, but %q is sent", r.Words(), sent)
			}
		}
	})
}
