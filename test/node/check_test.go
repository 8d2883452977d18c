//go:build linux

package node

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// patience is how long anything may take before a test fails. No test waits this long when it passes.
	patience     = 3 * time.Minute
	pollInterval = 250 * time.Millisecond
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Fatalf("%q is missing from:\n%s", want, got)
		}
	}
}

// eventually waits until done returns true. What it returns with that is shown if it never does.
func eventually[T any](t *testing.T, what string, done func() (T, bool)) (last T) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), pollInterval, patience, true, func(context.Context) (ok bool, _ error) {
		last, ok = done()
		return ok, nil
	})
	if err != nil {
		t.Fatalf("waiting for %s; last saw %v", what, last)
	}
	return last
}

func writeTemp(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
