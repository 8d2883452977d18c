package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed"
)

// releasedCommits has a line for each release.
var releasedCommits = []string{
	"485dcc3",
}

// TestReleasesWorkWithThisCheckout builds each release from the repository's history, and mixes its programs with
// this checkout's in the ways that an upgrade does.
func TestReleasesWorkWithThisCheckout(t *testing.T) {
	long(t)
	t.Parallel()
	for _, commit := range releasedCommits {
		t.Run(commit, func(t *testing.T) {
			t.Parallel()
			released := buildRelease(t, commit)
			t.Run("its command and agent with this hub", func(t *testing.T) {
				t.Parallel()
				s := newMixedSite(t, mix{hub: testBed.Bin, command: released, agent: released})
				s.runMainJob()
			})
			t.Run("its SDK with this hub", func(t *testing.T) {
				t.Parallel()
				s := newMixedSite(t, mix{hub: testBed.Bin, command: released, agent: released})
				s.runSDKExamples(released)
			})
			t.Run("health rules with its agent, and with its hub", func(t *testing.T) {
				t.Parallel()
				const rules = "health: [{kind: ConfigMap, ignore: true}]"
				s := newMixedSite(t, mix{hub: testBed.Bin, command: testBed.Bin, agent: released})
				s.towline("apply -f " + s.file("app", rules, configMap("a", "1")))
				s.awaitDelivery("app", s.name, waiting, "too old for the rules in spec.health")
				s.ship("app --wait", configMap("a", "2"))

				s = newMixedSite(t, mix{hub: released, command: testBed.Bin, agent: released})
				s.refuses("", "apply -f "+s.file("app", rules, configMap("a", "1")), "upgrade the hub")
			})
			t.Run("freezes, windows and restarts with its hub", func(t *testing.T) {
				t.Parallel()
				newMixedSite(t, mix{hub: released, command: testBed.Bin, agent: released}).freezeOnAnOlderHub()
			})
			t.Run("a freeze and a pin with its agent", func(t *testing.T) {
				t.Parallel()
				newMixedSite(t, mix{hub: testBed.Bin, command: testBed.Bin, agent: released}).freezeAndPinAnOlderAgent()
			})
			t.Run("windows and restarts with its agent", func(t *testing.T) {
				t.Parallel()
				s := newMixedSite(t, mix{hub: testBed.Bin, command: testBed.Bin, agent: released})
				s.giveWindowsToAnOlderAgent()
				s.restartWithAnOlderAgent()
			})
			t.Run("a live diff with its agent, and with its hub", func(t *testing.T) {
				t.Parallel()
				s := newMixedSite(t, mix{hub: testBed.Bin, command: testBed.Bin, agent: released})
				contains(t, s.liveDiff(s.name, s.file("app", "", configMap("a", "1")), 2), "the agent of site is too old for a live diff")
				s = newMixedSite(t, mix{hub: released, command: testBed.Bin, agent: released})
				contains(t, s.liveDiff(s.name, s.file("app", "", configMap("a", "1")), 2), "the hub is too old for a live diff")
			})
			t.Run("charts after its command, and with its hub", func(t *testing.T) {
				t.Parallel()
				newMixedSite(t, mix{hub: testBed.Bin, command: testBed.Bin, agent: testBed.Bin}).takeOverAChartFrom(released)
				newMixedSite(t, mix{hub: released, command: testBed.Bin, agent: released}).applyChartsToAnOlderHub()
			})
			t.Run("a chart's hooks with its agent, and with its hub", func(t *testing.T) {
				t.Parallel()
				newMixedSite(t, mix{hub: testBed.Bin, command: testBed.Bin, agent: released}).deliverHooksToAnOlderAgent()

				s := newMixedSite(t, mix{hub: released, command: testBed.Bin, agent: released})
				s.ship("app --wait", configMap("a", "1"))
				s.refuses("", "delete distribution app --run-hooks", "upgrade the hub")
				s.awaitDelivery("app", s.name, healthy, "")
			})
			t.Run("a rename with its agent, and dry runs with its hub", func(t *testing.T) {
				t.Parallel()
				newMixedSite(t, mix{hub: testBed.Bin, command: testBed.Bin, agent: released}).renameBehindAGate()
				newMixedSite(t, mix{hub: released, command: testBed.Bin, agent: released}).dryRunOnAnOlderHub()
			})
			t.Run("a pipeline with its hub", func(t *testing.T) {
				t.Parallel()
				newMixedSite(t, mix{hub: released, command: testBed.Bin, agent: released}).runAPipelineOnAnOlderHub()
			})
			t.Run("the audit trail and operators with its hub", func(t *testing.T) {
				t.Parallel()
				askAnOlderHubForTheTrail(newFleetIn(t, mixedBed(t, mix{hub: released, command: testBed.Bin, agent: released})))
			})
			t.Run("this command with its hub", func(t *testing.T) {
				t.Parallel()
				s := newMixedSite(t, mix{hub: released, command: testBed.Bin, agent: released})
				s.runMainJob()
			})
		})
	}
}

// buildRelease returns a folder with a commit's three programs, and its two examples of the SDK.
func buildRelease(t *testing.T, commit string) string {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "source.tar")
	git := exec.CommandContext(t.Context(), "git", "-C", root, "archive", "--output", archive, commit)
	if err := bed.Run(git, "").Err(); err != nil {
		t.Fatalf("cannot read the release %s; in a shallow clone, run `git fetch --unshallow` first: %v", commit, err)
	}
	source, bin := t.TempDir(), t.TempDir()
	command(t, source, nil, "tar", "-xf", archive)
	for program, folder := range map[string]string{
		"towline-hub":   "./cmd/hub",
		"towline-agent": "./cmd/agent",
		"towline":       "./cmd/towline",
		"deploy":        "./examples/deploy",
		"controller":    "./examples/controller",
	} {
		// These settings are those of `make build`, so whatever has not changed since the release is compiled already.
		env := []string{"CGO_ENABLED=0", "GOWORK=off"}
		command(t, source, env, "go", "build", "-trimpath", "-buildvcs=false", "-o", filepath.Join(bin, program), folder)
	}
	return bin
}

// mix has the folder that each program comes from.
type mix struct{ hub, command, agent string }

// mixedBed returns a bed with the programs of a mix.
func mixedBed(t *testing.T, from mix) *bed.Bed {
	t.Helper()
	bin := t.TempDir()
	for program, folder := range map[string]string{"towline-hub": from.hub, "towline": from.command, "towline-agent": from.agent} {
		check(t, os.Symlink(filepath.Join(folder, program), filepath.Join(bin, program)))
	}
	b, err := bed.New(t.Context(), bin)
	check(t, err)
	t.Cleanup(func() { check(t, b.Close()) })
	return b
}

// newMixedSite starts a hub, and joins a real cluster with the manifest that the mix's command prints.
func newMixedSite(t *testing.T, from mix) *site {
	t.Helper()
	b := mixedBed(t, from)
	f := newFleetIn(t, b)
	return f.join(ownMemberIn(t, b, 1), "site", "--label", "env=prod", "--allow-forward", "echo="+echoServer(t))
}

// runMainJob does with the command what a user does, from a cluster that has joined until it is deleted.
func (s *site) runMainJob() {
	s.t.Helper()
	s.towline("wait cluster site")
	s.deliverUpdateAndPrune()
	s.rollOutAndUndo()
	s.readEverything()
	s.useTheTunnel()

	s.restart()
	s.awaitCondition(s.name, condition.Ready, condition.True)
	s.towline("delete distribution app --wait")
	equal(s.t, "the ConfigMaps after the distribution is deleted", s.configMaps(), "")
	s.towline("delete cluster site")
	logs(s.t, s.agent.Process, "was deleted")
	equal(s.t, "the clusters", s.towline("get clusters -o name").Stdout, "")
}

func (s *site) deliverUpdateAndPrune() {
	t := s.t
	s.towline("set cluster site --value tills=4")
	s.ship("app --substitute --wait",
		configMap("a", "${cluster.values.tills}"), configMap("b", "1"), deployment("web", "web:1"), bulkySecret())
	equal(t, "the ConfigMaps", s.configMaps(), "a=4 b=1")
	equal(t, "the ready replicas", s.field("deployment/web", ".status.readyReplicas"), "1")

	changes := s.try(configMap("a", "2"), strings.Fields("diff app -f -"+s.here())...)
	equal(t, "the exit code of a diff after "+changes.Stderr, changes.Code, 1)
	contains(t, changes.Stdout, `+  value: "2"`)

	s.ship("app --wait", configMap("a", "2"), deployment("web", "web:2"))
	equal(t, "the ConfigMaps after an update", s.configMaps(), "a=2")
	equal(t, "the image", s.field("deployment/web", "..image"), "web:2")
	equal(t, "the UID of the Secret that was pruned", s.uid("secret/big"), "")

	s.kubectl("", "delete", "configmap", "a")
	s.awaitConfigMaps("a=2")
}

func (s *site) rollOutAndUndo() {
	const gated = "rollout: {waves: [{name: gate, manual: true}]}"
	s.towline("apply -f " + s.file("app", gated, configMap("a", "3"), deployment("web", "web:2")))
	eventually(s.t, "the wave to be promoted", func() (bed.Result, bool) {
		result := s.try("", "rollout", "promote", "app")
		return result, result.Code == 0
	})
	s.towline("rollout status app")
	equal(s.t, "the ConfigMaps after a rollout", s.configMaps(), "a=3")
	s.towline("rollout undo app")
	s.awaitConfigMaps("a=2")
	s.towline("wait distribution app")
}

func (s *site) readEverything() {
	for question, want := range map[string]string{
		"version":                   "hub:",
		"get clusters":              "Ready",
		"get clusters -o json":      `"env": "prod"`,
		"describe cluster site":     "env=prod",
		"get nodes --cluster site":  "own-node-1",
		"get distributions":         "app",
		"describe dist app":         s.ns,
		"get deliveries":            "Healthy",
		"get events":                "Connected",
		"get users":                 "admin",
		"rollout history app":       "admin",
		"render app --cluster site": "web:2",
		"get objects --distribution app --cluster site": "Deployment",
	} {
		contains(s.t, s.towline(question).Stdout, want)
	}
	s.refuses("", "get cluster nowhere", "nowhere")
}

func (s *site) useTheTunnel() {
	t := s.t
	s.pod()
	eve := s.newUser("eve --role editor")
	equal(t, "what kubectl lists", eve.kubectl("", s.in()+"get configmaps -o name"), "configmap/a")
	equal(t, "what an exec echoes", eve.kubectl("hello", s.in()+"exec -i shell -- cat"), "hello")
	equal(t, "the answer to a query", eve.towline("query cm -o name -n "+s.ns).Stdout, "site\t"+s.ns+"/a\n")
	echoesAt(t, begin(t, eve.hub.CLI(t.Context(), "forward", "site", "echo")).await("127.0.0.1:"))
	s.newUser("vic --role viewer").kubectlFails(s.in()+"get secrets", `User "towline:vic"`)
}

// runSDKExamples runs a release's examples: one applies and watches, and the other is a controller behind the tunnel.
func (s *site) runSDKExamples(bin string) {
	t := s.t
	example := func(program string, args ...string) *exec.Cmd {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		t.Cleanup(cancel)
		cmd := exec.CommandContext(ctx, filepath.Join(bin, program), args...)
		cmd.Env = []string{client.ConfigEnv + "=" + s.hub.Config}
		return cmd
	}
	deployed := bed.Run(example("deploy", s.file("app", "", deployment("web", "web:1"))), "")
	check(t, deployed.Err())
	equal(t, "the output", deployed.Stdout, "revision 1 of app is healthy on [site]\n")
	equal(t, "the ready replicas", s.field("deployment/web", ".status.readyReplicas"), "1")

	// The program tells this refusal from others by its reason.
	s.towline("create cluster away")
	source := writeTemp(t, "objects.yaml", configMap("a", "1"))
	elsewhere := fmt.Sprintf("targets: {clusterNames: [away]}\nnamespace: %s\nsources: [{path: %q}]", s.ns, source)
	refusedWith(t, bed.Run(example("deploy", distributionFile(t, "app", elsewhere)), ""), "a person must do this one")

	controller := begin(t, example("controller", "-selector", "env=prod"))
	controller.await("site running")
	s.kubectl("", "label", "namespace", s.ns, "cluster-info=true")
	eventually(t, "the controller's ConfigMap", func() (string, bool) {
		name := s.field("configmap/cluster-info", ".data.name")
		return name, name == s.name
	})
	s.goOffline()
	controller.await("site offline")
}

func (s *site) awaitConfigMaps(want string) {
	s.t.Helper()
	eventually(s.t, "the ConfigMaps to be "+want, func() (string, bool) {
		got := s.configMaps()
		return got, got == want
	})
}
