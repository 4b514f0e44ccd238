package gateway

import (
	"slices"
	"testing"
)

func TestMemoryIsGivenBackOnlyWhenItIsSpare(t *testing.T) {
	type check struct {
		records uint64
		held    int64
	}
	bursts := []check{{1, 100 << 20}, {2, 0}, {3, 100 << 20}, {4, 0}, {5, 0}}
	pause := slices.Repeat([]check{{1, 0}}, 40)
	for _, c := range []struct {
		name   string
		heap   uint64
		checks []check
		want   []int
	}{
		{"bursts of small actions keep their heap", usualHeap, bursts, nil},
		{"a large heap goes when callers let go", usualHeap + 1, bursts, []int{1, 3}},
		{"a usual heap goes once, after a long pause", usualHeap, pause, []int{int(longPause / heapCheck)}},
		{"a large heap goes once, at any pause", usualHeap + 1, pause, []int{1}},
	} {
		use := heapUse{size: func() uint64 { return c.heap }}
		var got []int
		for i, check := range c.checks {
			if use.hasSpare(check.records, check.held) {
				got = append(got, i)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: memory was given back at checks %v, want %v", c.name, got, c.want)
		}
	}
}
