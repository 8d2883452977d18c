// Package e2e drives the three real programs against real members.
package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/tools"
)

var (
	root    string
	testBed *bed.Bed
)

// sharedMember serves every test that leaves its API server alone. Each has its own agent and its
// own namespaces there.
var sharedMember = sync.OnceValues(func() (*bed.Member, error) {
	return testBed.StartMember(context.Background(), bed.MemberOptions{Name: "shared", Nodes: 2})
})

// sharedPostgres serves every test that leaves it running. Each has its own database there.
var sharedPostgres = sync.OnceValues(func() (*bed.Postgres, error) { return testBed.StartPostgres(context.Background()) })

// allOnPostgres gives every test's hub a PostgreSQL database in place of SQLite.
var allOnPostgres = os.Getenv("TOWLINE_TEST_POSTGRES") != ""

// plainBed has programs without the race detector, for tests that it would slow too much or whose
// memory it would multiply.
var plainBed *bed.Bed

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func run(m *testing.M) (code int, err error) {
	ctx := context.Background()
	if root, err = tools.Root(); err != nil {
		return 0, err
	}
	if testBed, err = bed.New(ctx, ""); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, testBed.Close()) }()

	helm, err := tools.Path(ctx, "helm")
	if err := cmp.Or(err, os.Setenv("PATH", filepath.Dir(helm)+string(os.PathListSeparator)+os.Getenv("PATH"))); err != nil {
		return 0, err
	}
	// The programs get the race detector whenever the tests have it.
	if err := testBed.Build(ctx, racing(), "towline-hub", "towline-agent", "towline", "demo", "controller", "deploy"); err != nil {
		return 0, err
	}
	if plainBed, err = bed.New(ctx, ""); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, plainBed.Close()) }()
	if err := plainBed.Build(ctx, false, "towline-hub", "towline-agent", "towline", "sandbox", "release"); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

func racing() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
