package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// report prints figures as they come, and remembers the targets that were missed.
type report struct {
	targets int
	missed  []string
}

func (r *report) figure(name, format string, args ...any) {
	fmt.Printf("  %-52s %s\n", name, fmt.Sprintf(format, args...))
}

func (r *report) atLeast(name string, got, want float64) {
	r.check(name, got, "at least", want, got >= want)
}

func (r *report) atMost(name string, got, want float64) {
	r.check(name, got, "at most", want, got <= want)
}

func (r *report) check(name string, got float64, relation string, want float64, met bool) {
	outcome := "met"
	r.targets++
	if !met {
		outcome = "MISSED"
		r.missed = append(r.missed, name)
	}
	r.figure(name, "%-8.2f %s %g: %s", got, relation, want, outcome)
}

func (r *report) summary() error {
	switch {
	case r.targets == 0:
		return errors.New("no benchmark matches -run")
	case len(r.missed) > 0:
		return fmt.Errorf("%d of %d targets missed: %s", len(r.missed), r.targets, strings.Join(r.missed, "; "))
	}
	fmt.Printf("\nAll %d targets met.\n", r.targets)
	return nil
}

func percentile[T cmp.Ordered](samples []T, p int) T {
	return slices.Sorted(slices.Values(samples))[len(samples)*p/100]
}

func median[T cmp.Ordered](samples []T) T { return percentile(samples, 50) }

func ratio[T ~int64 | ~float64](a, b T) float64 { return float64(a) / float64(b) }

// timings times some calls of each function. They alternate, in short runs, so that a change in the
// machine's speed falls on all alike.
func timings(count int, calls ...func() error) ([][]time.Duration, error) {
	samples := make([][]time.Duration, len(calls))
	run := max(count/20, 1)
	for len(samples[0]) < count {
		for i, call := range calls {
			for range run {
				started := time.Now()
				if err := call(); err != nil {
					return nil, err
				}
				samples[i] = append(samples[i], time.Since(started))
			}
		}
	}
	return samples, nil
}
