package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/towline-io/towline/test/bed"
)

// followTutorial runs every command of docs/tutorial.md against a demo that has just come up, and checks the output that
// the page shows. demoOutput is what the demo has printed, and setup is its line that sets a shell up.
//
// TestDemo calls it, so that one demo serves both. The tutorial ends by removing all that it has added to the fleet.
func followTutorial(t *testing.T, demoOutput, setup string) {
	examples := readExamples(t, "tutorial.md")
	start := examples[0]
	equal(t, "the first command", start.script, "make demo\n")
	if err := start.verify(bed.Result{Stdout: demoOutput}); err != nil {
		t.Fatal(err)
	}

	setupLine := regexp.MustCompile(`(?m)^\. \S+/env$`)
	terminal := newTerminal(t)
	for _, e := range examples[1:] {
		e.script = setupLine.ReplaceAllLiteralString(e.script, setup)
		terminal.follow(e)
	}
}

// TestTheTunnelPagesRawRequestWorks runs the example of `kubectl get --raw` in docs/tunnel.md.
func TestTheTunnelPagesRawRequestWorks(t *testing.T) {
	t.Parallel()
	examples := readExamples(t, "tunnel.md")
	at := slices.IndexFunc(examples, func(e pageExample) bool { return strings.Contains(e.script, "--raw") })
	if at < 0 {
		t.Fatal("the page has no example of --raw")
	}
	f := newFleet(t)
	f.join(shared(t), "shop-1")
	f.towline("create cluster shop-2") // With two clusters the kubeconfig has no current context, as in any real fleet.
	kubeconfig := writeTemp(t, "fleet.yaml", f.towline("kubeconfig").Stdout)

	path := filepath.Dir(testBed.Tools["kubectl"]) + string(os.PathListSeparator) + os.Getenv("PATH")
	terminal := newTerminal(t, "PATH="+path, "KUBECONFIG="+kubeconfig, "KUBECACHEDIR="+t.TempDir())
	terminal.follow(examples[at])
}

// pageExample is a block of commands in the manual, and the block of output that directly follows it.
//
// Two comments among the commands tell the test what they tell the reader. "# exits with 1" means that the block must
// fail. "# repeat until" means that it may be run again until its output is right.
type pageExample struct {
	script string
	// output is empty if the commands print nothing. In it, "…" stands for any text, and on a line of its own for any lines.
	output string
}

var exampleBlocks = regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:```text\n(.*?)```)?")

func readExamples(t *testing.T, page string) []pageExample {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, "docs", page))
	check(t, err)
	var examples []pageExample
	for _, match := range exampleBlocks.FindAllStringSubmatch(string(text), -1) {
		examples = append(examples, pageExample{script: match[1], output: match[2]})
	}
	if len(examples) == 0 {
		t.Fatalf("%s has no commands", page)
	}
	return examples
}

// verify returns an error unless the commands ended as the page says, and printed what it shows.
func (e pageExample) verify(result bed.Result) error {
	wantCode := 0
	if strings.Contains(e.script, "# exits with 1") {
		wantCode = 1
	}
	if result.Code != wantCode {
		return fmt.Errorf("these commands exited with %d, want %d:\n%s\nThey printed:\n%s%s",
			result.Code, wantCode, e.script, result.Stdout, result.Stderr)
	}
	if !outputPattern(e.output).MatchString(withoutVariation(result.Stdout)) {
		return fmt.Errorf("these commands:\n%s\nprinted:\n%s\nbut the page shows:\n%s", e.script, result.Stdout, e.output)
	}
	return nil
}

// outputPattern returns the pattern of all the output that a page's block stands for.
func outputPattern(shown string) *regexp.Regexp {
	var pattern strings.Builder
	for line := range strings.Lines(withoutVariation(shown)) {
		if line == "…\n" {
			pattern.WriteString(`(?:.*\n)*`)
			continue
		}
		pattern.WriteString(strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*"))
	}
	return regexp.MustCompile(`\A` + pattern.String() + `\z`)
}

var (
	printedAge     = regexp.MustCompile(`\b(\d+[hms])+\b`)
	printedVersion = regexp.MustCompile(`\bv1\.\d+\.\d+\b`)
)

// withoutVariation takes out what differs from run to run: ages, the version of Kubernetes, and so the width of columns.
func withoutVariation(output string) string {
	output = printedAge.ReplaceAllString(output, "AGE")
	output = printedVersion.ReplaceAllString(output, "VERSION")
	var plain strings.Builder
	for line := range strings.Lines(output) {
		plain.WriteString(strings.Join(strings.Fields(line), " ") + "\n")
	}
	return plain.String()
}

// readerTerminal runs blocks of commands as a reader's one terminal would. Each has a bash of its own, and hands its
// variables and its working folder on to the next.
type readerTerminal struct {
	t   *testing.T
	dir string
	env []string
}

// terminalPreamble comes before each block. It also sends stderr to stdout, since a reader sees the two together.
const terminalPreamble = `exec 2>&1
set -o allexport
. "$TERMINAL_STATE"
trap '{ export -p; printf "cd %q\n" "$PWD"; } > "$TERMINAL_STATE"' EXIT
`

func newTerminal(t *testing.T, env ...string) *readerTerminal {
	t.Helper()
	state := "TERMINAL_STATE=" + writeTemp(t, "state.sh", "")
	return &readerTerminal{t: t, dir: t.TempDir(), env: slices.Concat(os.Environ(), env, []string{state})}
}

// follow runs an example, and fails the test unless it goes as its page says.
func (r *readerTerminal) follow(e pageExample) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	attempt := func() error {
		cmd := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", terminalPreamble+e.script)
		cmd.Dir = r.dir
		cmd.Env = r.env
		return e.verify(bed.Run(cmd, ""))
	}
	if strings.Contains(e.script, "# repeat until") {
		check(r.t, bed.Poll(ctx, attempt))
		return
	}
	check(r.t, attempt())
}
