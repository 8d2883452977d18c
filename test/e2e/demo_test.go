package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/towline-io/towline/test/bed"
	"github.com/towline-io/towline/test/bed/browser"
)

// TestDemo runs the demo, follows the tutorial on it, tries the commands that it offers, and interrupts it.
func TestDemo(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	check(t, err)
	defer func() { check(t, out.Close()) }()
	demo := testBed.Command(t.Context(), "demo", "--bin", testBed.Bin)
	demo.Dir = root
	demo.Stdout = out
	demo.Stderr = out
	check(t, demo.Start())
	printed := eventually(t, "the demo to be up", func() (string, bool) {
		data, _ := os.ReadFile(out.Name())
		return string(data), strings.Contains(string(data), "Ctrl-C") || strings.Contains(string(data), "demo:")
	})
	contains(t, printed, "oslo: Progressing", "distribution shop is healthy on 2 clusters")
	for _, row := range []string{`oslo +Ready +active +True +v1\.\S+ +3/3`, `lab +Ready .* 2/2`, `shop +bergen +1 +Healthy +3/3`} {
		if !regexp.MustCompile(row).MatchString(printed) {
			t.Errorf("no row matches %s in:\n%s", row, printed)
		}
	}

	b := (&fleet{t: t, hub: &bed.Hub{}}).browse()
	check(t, browser.SignIn(b.Context, regexp.MustCompile(`https://\S+/login#\S+`).FindString(printed)))
	b.shows("#total-ready", "Ready 3")

	_, offer, _ := strings.Cut(printed, "try:")
	offer, _, _ = strings.Cut(offer, "Ctrl-C")
	setup, _, _ := strings.Cut(strings.TrimSpace(offer), "\n")
	// The offered commands expect the fleet as the demo made it, and a tutorial that fails does not clean up.
	if t.Run("tutorial", func(t *testing.T) { followTutorial(t, printed, setup) }) {
		t.Run("offered commands", func(t *testing.T) {
			long(t) // Like the tutorial, they ship a release, wait for a bad one to be rolled back, and delete it.
			tryOfferedCommands(t, offer, setup)
		})
	}

	check(t, demo.Process.Signal(syscall.SIGINT))
	check(t, demo.Wait())
	dir := filepath.Dir(strings.TrimPrefix(setup, ". "))
	if _, err := os.Stat(dir); !os.IsNotExist(err) {
		t.Errorf("the demo left %s behind: %v", dir, err)
	}
	processes := bed.Run(exec.CommandContext(t.Context(), "ps", "-Aww", "-o", "args"), "")
	check(t, processes.Err())
	if strings.Contains(processes.Stdout, dir) {
		t.Errorf("the demo left processes behind:\n%s", processes.Stdout)
	}
}

// tryOfferedCommands runs the commands that the demo prints once it is up. The first of them is setup.
func tryOfferedCommands(t *testing.T, offer, setup string) {
	shell := func(script string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "bash", "-euc", script)
		cmd.Dir = root
		result := bed.Run(cmd, "")
		check(t, result.Err())
		return result.Stdout + result.Stderr
	}
	deployments := setup + "\nfor c in oslo bergen lab; do echo -n $c:$(kubectl --context $c -n shop get deployments -o name),; done"
	equal(t, "the deployments", shell(deployments), "oslo:deployment.apps/web,bergen:deployment.apps/web,lab:,")
	offer = strings.Replace(offer, "bad-release.yaml --wait", "bad-release.yaml --wait && exit 1", 1) // It must fail.
	contains(t, shell(offer), "Running", "healthy on 3 clusters", "revision 2 was rolled back", "ImagePullBackOff", "is off 3 clusters")
	equal(t, "the deployments", shell(deployments), "oslo:,bergen:,lab:,")
}
