//go:build ruleguard

package main

// The linter reads test/lint/rules.go from within this module too, which must therefore require what that imports.
import _ "github.com/quasilyte/go-ruleguard/dsl"
