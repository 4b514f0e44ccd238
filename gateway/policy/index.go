package policy

import (
	"slices"
	"strings"
)

// Index finds the first rule that matches without trying them all. Each rule is filed under the
// rarest of the tokens, or beginnings of tokens, that a request must have to match it.
type Index struct {
	Rules    []*Rule
	byToken  map[string][]int
	byPrefix map[string][]int
	// prefixLengths are the lengths of byPrefix's keys.
	prefixLengths []int
	unfiled       []int
}

// Past this many tokens, repeats of one token could cost more than trying every rule once.
const maxIndexedTokens = 32

func (ix *Index) build() {
	uses := map[string]int{}
	for _, x := range ix.Rules {
		for _, key := range x.keys() {
			uses[key]++
		}
	}
	ix.byToken, ix.byPrefix = map[string][]int{}, map[string][]int{}
	for i, x := range ix.Rules {
		keys := x.keys()
		if len(keys) == 0 {
			ix.unfiled = append(ix.unfiled, i)
			continue
		}
		key := slices.MinFunc(keys, func(a, b string) int { return uses[a] - uses[b] })
		if prefix, wild := strings.CutSuffix(key, Star); wild {
			ix.byPrefix[prefix] = append(ix.byPrefix[prefix], i)
			ix.prefixLengths = append(ix.prefixLengths, len(prefix))
		} else {
			ix.byToken[key] = append(ix.byToken[key], i)
		}
	}
	slices.Sort(ix.prefixLengths)
	ix.prefixLengths = slices.Compact(ix.prefixLengths)
}

// keys are the rule's tokens, each up to its first wildcard.
func (x *Rule) keys() []string {
	var keys []string
	for _, token := range slices.Concat(x.Path, x.Item) {
		if key := strings.SplitAfter(token, Star)[0]; key != Star {
			keys = append(keys, key)
		}
	}
	return keys
}

func (ix *Index) find(v *View, loose bool) *Rule {
	return ix.Find(v.matches, v.InDoubt, v.Tokens[0].As(loose), v.Tokens[1].As(loose), v.Tokens[2].As(loose))
}

// Whole returns the first rule that is the service's name alone, or nil.
func (ix *Index) Whole() *Rule { return ix.First(func(x *Rule) bool { return x.Form == Any }) }

// Find is First, except that it tries every rule for a request in doubt, which has no tokens to look up.
func (ix *Index) Find(fits func(*Rule) bool, inDoubt bool, tokenLists ...[]string) *Rule {
	count := 0
	for _, tokens := range tokenLists {
		count += len(tokens)
	}
	if !inDoubt && count <= maxIndexedTokens {
		return ix.First(fits, tokenLists...)
	}
	if i := slices.IndexFunc(ix.Rules, fits); i >= 0 {
		return ix.Rules[i]
	}
	return nil
}

// First returns the first rule that fits, among those that the tokens could match.
func (ix *Index) First(fits func(*Rule) bool, tokenLists ...[]string) (found *Rule) {
	before := len(ix.Rules)
	try := func(candidates []int) {
		for _, i := range candidates {
			if i >= before {
				return
			} else if fits(ix.Rules[i]) {
				found, before = ix.Rules[i], i
			}
		}
	}
	try(ix.unfiled)
	for _, tokens := range tokenLists {
		for _, token := range tokens {
			try(ix.byToken[token])
			for _, length := range ix.prefixLengths {
				if length <= len(token) {
					try(ix.byPrefix[token[:length]])
				}
			}
		}
	}
	return found
}
