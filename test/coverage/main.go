// Command coverage prints how much of each of some packages a profile from `go test -coverpkg` covers, and fails
// if one is below a minimum. `go test` itself gives a figure for each package of tests, not for each that is tested.
//
//	go run ./test/coverage -profile FILE -min 80 ./internal/hub/access ./internal/agent/decide
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
)

const module = "github.com/towline-io/towline"

func main() {
	file := flag.String("profile", "", "the file that -coverprofile has written")
	minimum := flag.Float64("min", 0, "the percentage of its statements that each package must have covered")
	flag.Parse()
	profile, err := os.ReadFile(*file)
	if err == nil {
		err = report(os.Stdout, string(profile), flag.Args(), *minimum)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// report prints a line for each package, which is named by its folder.
func report(out io.Writer, profile string, folders []string, minimum float64) error {
	tallies, err := tallyByPackage(profile)
	if err != nil {
		return err
	}
	var below []string
	for _, folder := range folders {
		t := tallies[path.Join(module, folder)]
		percent := 100 * float64(t.covered) / float64(max(t.statements, 1))
		if _, err := fmt.Fprintf(out, "%-32s %5.1f%% of %d statements\n", folder, percent, t.statements); err != nil {
			return err
		}
		if percent < minimum {
			below = append(below, folder)
		}
	}
	if len(below) > 0 {
		return fmt.Errorf("less than %g%% is covered in %s; `go tool cover -html` shows what is not", minimum, strings.Join(below, ", "))
	}
	return nil
}

type tally struct{ statements, covered int }

// tallyByPackage counts each block of code once, though the profile has it once for each package of tests.
func tallyByPackage(profile string) (map[string]tally, error) {
	tallies := map[string]tally{}
	seen, covered := map[string]bool{}, map[string]bool{}
	for line := range strings.Lines(profile) {
		if strings.HasPrefix(line, "mode:") {
			continue
		}
		var (
			block            string // FILE:START,END
			statements, runs int
		)
		if _, err := fmt.Sscan(line, &block, &statements, &runs); err != nil {
			return nil, fmt.Errorf("the profile has the line %q: %w", line, err)
		}
		t := tallies[path.Dir(block)]
		if !seen[block] {
			seen[block] = true
			t.statements += statements
		}
		if runs > 0 && !covered[block] {
			covered[block] = true
			t.covered += statements
		}
		tallies[path.Dir(block)] = t
	}
	return tallies, nil
}
