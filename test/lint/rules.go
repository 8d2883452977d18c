//go:build ruleguard

// Package gorules has the rules that golangci-lint checks with gocritic's ruleguard.
package gorules

import "github.com/quasilyte/go-ruleguard/dsl"

// firstError refuses cmp.Or for errors. It reads as if it stopped at the first, and yet all of its arguments have run.
func firstError(m dsl.Matcher) {
	m.Match(`cmp.Or($*_)`, `cmp.Or[$_]($*_)`).
		Where(m["$$"].Type.Is(`error`)).
		Report(`cmp.Or runs every step even after an error; write one step to a line, and return early`)
}
