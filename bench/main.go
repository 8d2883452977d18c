// Command bench measures Towline beside its peers on loopback, and checks each figure against its
// target. `make bench` runs it, and docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/towline-io/towline/test/bed"
)

// benchmark is one measurement, with a fleet of its own.
type benchmark struct {
	name string
	run  func(context.Context, *lab) error
}

var benchmarks = []benchmark{
	{"tunnel/streams", streams},
	{"tunnel/get", smallGet},
	{"tunnel/stalled", stalledReaders},
	{"tunnel/slow-link", slowLink},
	{"signin/call", signedInCall},
	{"delivery/change", oneChange},
	{"delivery/first-apply", firstApply},
	{"delivery/repair", repair},
	{"delivery/large", largeSet},
	{"delivery/idle", idle},
	{"delivery/scaling", scaling},
	{"fleet/sqlite", largeFleet("SQLite", 0)},
	{"fleet/postgres", largeFleet("PostgreSQL", 1)},
	{"fleet/replica-killed", killedReplica},
	{"fleet/files", fleetFiles},
	{"fleet/freezes", frozenFleet},
	{"fleet/images", fleetImages},
	{"fleet/query", fleetQuery},
	{"fleet/dashboard", dashboard},
}

func main() {
	bin := flag.String("bin", "../bin", "the folder with Towline's programs, and konnectivity's")
	only := flag.String("run", "", "a regular expression for the benchmarks to run")
	profiles := flag.String("profiles", "", "a folder for CPU profiles of the hub and the agent")
	idle := flag.Duration("idle", 2*time.Minute,
		"how long a fleet's idle CPU is measured; the default takes in one of Go's periodic collections")
	clusters := flag.Int("clusters", fleetSize, "how many clusters fleet/files, fleet/freezes and fleet/images have")
	flag.Parse()
	klog.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if flag.NArg() > 0 {
		err = serve(ctx, flag.Args())
	} else {
		err = run(ctx, *bin, *only, options{*profiles, *idle, *clusters})
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, bin, only string, o options) error {
	chosen, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	if bin, err = filepath.Abs(bin); err != nil {
		return err
	}
	fmt.Printf("%s/%s, %d CPUs, %s\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version())
	r := &report{}
	for _, b := range benchmarks {
		if !chosen.MatchString(b.name) {
			continue
		}
		fmt.Printf("\n%s\n", b.name)
		testBed, err := bed.New(ctx, bin)
		if err != nil {
			return err
		}
		l := &lab{Bed: testBed, report: r, options: o}
		if err := errors.Join(b.run(ctx, l), l.close()); err != nil {
			return fmt.Errorf("%s: %w", b.name, err)
		}
	}
	return r.summary()
}
