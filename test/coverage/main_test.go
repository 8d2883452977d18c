package main

import (
	"strings"
	"testing"
)

// Two packages of tests have each run another part of a, and one block in common.
const profile = "mode: set\n" +
	module + "/a/a.go:1.1,2.1 5 1\n" +
	module + "/a/a.go:3.1,4.1 3 0\n" +
	module + "/a/a.go:5.1,6.1 2 0\n" +
	module + "/a/b/b.go:1.1,2.1 7 0\n" +
	module + "/a/a.go:1.1,2.1 5 1\n" +
	module + "/a/a.go:3.1,4.1 3 1\n" +
	module + "/a/a.go:5.1,6.1 2 0\n"

func TestEachPackageMustReachTheMinimum(t *testing.T) {
	for _, c := range []struct {
		folder  string
		minimum float64
		figure  string
		enough  bool
	}{
		{"./a", 80, "80.0% of 10 statements", true},
		{"./a", 81, "80.0% of 10 statements", false},
		{"./a/b", 80, " 0.0% of 7 statements", false},
		{"./absent", 80, " 0.0% of 0 statements", false},
	} {
		var out strings.Builder
		err := report(&out, profile, []string{c.folder}, c.minimum)
		if (err == nil) != c.enough || !strings.Contains(out.String(), c.figure) {
			t.Errorf("%s at %g%%: got %q and the error %v, want %q and enough=%t", c.folder, c.minimum, &out, err, c.figure, c.enough)
		}
	}
}
