// Command compat checks that nothing which users of the last release rely on has gone: the Go SDK's API, a command,
// a flag, a metric or a chart's value. It compares this checkout with the files in test/compat/baseline, and so
// needs no history. `make check` runs it, and `make baseline` runs it with -write.
//
// It learns what there is from the built programs' own output, and not from their source.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/tools"
)

var programs = []string{"towline", "towline-hub", "towline-agent"}

// list is a file of the baseline with one thing to a line, and the way to find those things in this checkout.
type list struct {
	file string
	find func(context.Context, checkout) ([]string, error)
}

var lists = []list{
	{"commands.txt", findCommands},
	{"metrics.txt", findMetrics},
	{"chart-values.txt", findChartValues},
}

// checkout is the repository, with its programs built.
type checkout struct {
	root string
	bed  *bed.Bed
}

func (c checkout) baseline(file string) string {
	return filepath.Join(c.root, "test", "compat", "baseline", file)
}

func main() {
	write := flag.Bool("write", false, "write the baseline from this checkout, in place of comparing with it")
	flag.Parse()
	if err := run(context.Background(), *write); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, write bool) (err error) {
	root, err := tools.Root()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "towline-")
	if err != nil {
		return err
	}
	c := checkout{root: root, bed: &bed.Bed{Dir: dir}} // bed.New would install Kubernetes, which nothing here needs.
	defer func() { err = errors.Join(err, c.bed.Close()) }()
	if err := c.bed.Build(ctx, false, programs...); err != nil {
		return err
	}
	if write {
		return writeBaseline(ctx, c)
	}
	return compare(ctx, c)
}

func writeBaseline(ctx context.Context, c checkout) error {
	if err := os.MkdirAll(c.baseline(""), 0o750); err != nil {
		return err
	}
	for _, l := range lists {
		lines, err := l.find(ctx, c)
		if err != nil {
			return fmt.Errorf("%s: %w", l.file, err)
		}
		slices.Sort(lines)
		text := strings.Join(slices.Compact(lines), "\n") + "\n"
		if err := os.WriteFile(c.baseline(l.file), []byte(text), 0o600); err != nil {
			return err
		}
	}
	return writeSDKBaseline(ctx, c)
}

func compare(ctx context.Context, c checkout) error {
	breaks, err := sdkBreaks(ctx, c)
	if err != nil {
		return err
	}
	for _, l := range lists {
		released, err := os.ReadFile(c.baseline(l.file))
		if err != nil {
			return err
		}
		present, err := l.find(ctx, c)
		if err != nil {
			return fmt.Errorf("%s: %w", l.file, err)
		}
		for _, line := range gone(string(released), present) {
			breaks = append(breaks, fmt.Sprintf("%s: %s has gone", l.file, line))
		}
	}
	if len(breaks) > 0 {
		return fmt.Errorf("these changes would break users of the last release; keep the old beside the new:\n  %s",
			strings.Join(breaks, "\n  "))
	}
	return nil
}

// gone returns the lines of a baseline that are not present.
func gone(released string, present []string) []string {
	lines := strings.Split(strings.TrimSpace(released), "\n")
	return slices.DeleteFunc(lines, func(line string) bool { return slices.Contains(present, line) })
}
