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
	"syscall"
	"testing"

	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed"
)

func (f *fleet) example(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(f.t.Context(), 3*patience)
	f.t.Cleanup(cancel)
	cmd := testBed.Command(ctx, program, args...)
	cmd.Env = append(cmd.Environ(), client.ConfigEnv+"="+f.hub.Config)
	return cmd
}

func TestTheExampleControllerFollowsTheFleet(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	// Both agents are on one real cluster, and the broken one is refused, so the ConfigMap says whose run has worked.
	steady := f.join(ownMember(t, 0), "steady", "--label", "env=prod")
	f.join(steady.member, "broken", "--label", "env=prod", "--tunnel", "read-only")
	wantsInfo := func(s *site) {
		t.Helper()
		s.ns = unique("team")
		const namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {cluster-info: 'true'}}}"
		s.kubectl(fmt.Sprintf(namespace, s.ns), "create", "-f", "-")
	}
	getsInfo := func(s *site) {
		t.Helper()
		eventually(t, "the ConfigMap", func() (string, bool) {
			name := s.field("configmap/cluster-info", ".data.name")
			return name, name == s.name
		})
	}
	controller := begin(t, f.example("controller", "-selector", "env=prod"))
	var said []string
	await := func(want string) {
		t.Helper()
		for line := ""; !strings.HasPrefix(line, want); said = append(said, line) {
			line = controller.await("")
			equal(t, "whether the controller has ended before "+want, line == "", false)
		}
	}
	wantsInfo(steady)
	getsInfo(steady)
	await("broken failed")
	await("broken running")
	await("broken failed")

	s := f.join(shared(t), "site", "--label", "env=prod")
	await("site running")
	wantsInfo(s)
	getsInfo(s)
	s.goOffline()
	await("site offline")
	wantsInfo(s)
	s.comeBack()
	await("site running")
	getsInfo(s)
	f.towline("set cluster site --mode maintenance")
	await("site maintenance")
	f.towline("set cluster site --mode active")
	await("site running")
	f.towline("label cluster site env=test")
	await("site gone")
	f.towline("delete cluster broken")
	await("broken gone")

	wantsInfo(steady)
	getsInfo(steady)
	ofSteady := slices.DeleteFunc(said, func(line string) bool { return !strings.HasPrefix(line, "steady") })
	equal(t, "the steady cluster's states", fmt.Sprint(ofSteady), "[steady running]")
	check(t, controller.cmd.Process.Signal(syscall.SIGTERM))
	controller.await("steady gone")
	equal(t, "the exit code", controller.end(), 0)
}

func TestTheExampleDeployStepPassesAndFails(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.towline("create cluster away")
	deploy := func(settings, objects string) bed.Result {
		source := writeTemp(t, "objects.yaml", objects)
		file := distributionFile(t, "app", fmt.Sprintf("namespace: %s\nsources: [{path: %q}]\n%s", s.ns, source, settings))
		return bed.Run(s.example("deploy", "-note", "abc123", file), "")
	}
	const everywhere = "targets: {allClusters: true}\n"
	result := deploy(everywhere, deployment("web", "nginx:1"))
	check(t, result.Err())
	equal(t, "the output", result.Stdout, "revision 1 of app is healthy on [site]\n")
	equal(t, "the ready replicas", s.field("deployment/web", ".status.readyReplicas"), "1")
	contains(t, s.towline("get revisions --distribution app").Stdout, "abc123")

	refusedWith(t, deploy("targets: {clusterNames: [away]}", deployment("web", "nginx:1")), "a person must do this one")
	refusedWith(t, deploy(everywhere+"rollout: {timeout: 2s}", deployment("web", "nginx:broken")), "the rollout has stopped", "site")
	const portless = "{apiVersion: v1, kind: Service, metadata: {name: b}}"
	refusedWith(t, deploy(everywhere, documents(configMap("a", "1"), portless)), "it has failed on site")
}

func TestTheSDKBuildsOutsideTheRepositoryWithoutTheHub(t *testing.T) {
	t.Parallel()
	const module = "github.com/towline-io/towline"
	dir := t.TempDir()
	// With the same requirements it needs no network.
	for to, from := range map[string]string{"go.mod": "go.mod", "go.sum": "go.sum", "main.go": "examples/controller/main.go"} {
		data, err := os.ReadFile(filepath.Join(root, from))
		check(t, err)
		check(t, os.WriteFile(filepath.Join(dir, to), data, 0o600))
	}
	goCommand := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
		result := bed.Run(cmd, "")
		check(t, result.Err())
		return result.Stdout
	}
	goCommand("mod", "edit", "-module", "example.com/outside", "-require", module+"@v0.0.0", "-replace", module+"="+root)
	goCommand("build", "-trimpath", "-o", "outside", ".")
	packages := goCommand("list", "-deps", ".")
	contains(t, packages, module+"/pkg/client\n")
	unwanted := regexp.MustCompile(`(?m)^.*(database/sql$|sqlite|pgx|kustomize|` +
		`towline/internal/(hub|agent)|towline/gen/towline/(store|peer|state)).*$`)
	equal(t, "the packages that it should not have", fmt.Sprint(unwanted.FindAllString(packages, -1)), "[]")
}
