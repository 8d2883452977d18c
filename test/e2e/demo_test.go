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

// TestDemo runs the demo, tries the commands that it offers, and interrupts it.
func TestDemo(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	check(t, err)
	defer func() { check(t, out.Close()) }()
	demo := testBed.Command(t.Context(), "demo", "--bin", testBed.Bin)
	demo.Dir, demo.Stdout, demo.Stderr = root, out, out
	check(t, demo.Start())
	story := eventually(t, "the demo to be up", func() (string, bool) {
		data, _ := os.ReadFile(out.Name())
		return string(data), strings.Contains(string(data), "Ctrl-C") || strings.Contains(string(data), "demo:")
	})
	contains(t, story, "oslo: Progressing", "distribution shop is healthy on 2 clusters")
	for _, row := range []string{`oslo +Ready +active +True +v1\.\S+ +3/3`, `lab +Ready .* 2/2`, `shop +bergen +1 +Healthy +3/3`} {
		if !regexp.MustCompile(row).MatchString(story) {
			t.Errorf("no row matches %s in:\n%s", row, story)
		}
	}

	b := (&fleet{t: t, hub: &bed.Hub{}}).browse()
	check(t, browser.SignIn(b.Context, regexp.MustCompile(`https://\S+/login#\S+`).FindString(story)))
	b.shows("#total-ready", "Ready 3")
	_, offer, _ := strings.Cut(story, "try:")
	offer, _, _ = strings.Cut(offer, "Ctrl-C")
	setup := strings.Split(strings.TrimSpace(offer), "\n")[0]
	shell := func(script string) string {
		t.Helper()
		result := bed.Run(exec.CommandContext(t.Context(), "bash", "-euc", script), "")
		check(t, result.Err())
		return result.Stdout + result.Stderr
	}
	deployments := setup + "\nfor c in oslo bergen lab; do echo -n $c:$(kubectl --context $c -n shop get deployments -o name),; done"
	equal(t, "the deployments", shell(deployments), "oslo:deployment.apps/web,bergen:deployment.apps/web,lab:,")
	offer = "cd " + root + "\n" + strings.Replace(offer, "bad-release.yaml --wait", "bad-release.yaml --wait && exit 1", 1) // It must fail.
	contains(t, shell(offer), "Running", "healthy on 3 clusters", "revision 2 was rolled back", "ImagePullBackOff", "is off 3 clusters")
	equal(t, "the deployments", shell(deployments), "oslo:,bergen:,lab:,")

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
