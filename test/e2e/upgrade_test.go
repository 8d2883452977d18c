package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/test/bed"
)

// agentImages lets a site run mirror.test/agent at three tags: v1 is this checkout, v2 is the release, and
// cut is the release with no way to the hub.
func (s *site) agentImages() {
	old := unpacked(s.t, "towline-agent", s.hub.Address)
	program, err := os.ReadFile(filepath.Join(plainBed.Bin, "towline-agent"))
	check(s.t, err)
	check(s.t, os.WriteFile(filepath.Join(old.Files, old.Entrypoint[0]), program, 0o600))
	s.member.AddImage(mirror+"v1", old)
	s.member.AddImage(mirror+"v2", unpacked(s.t, "towline-agent", s.hub.Address))
	s.member.AddImage(mirror+"cut", unpacked(s.t, "towline-agent"))
}

const mirror = "mirror.test:5000/agent:"

func (s *site) leader() string { return s.field("lease/towline-agent", ".spec.holderIdentity") }

// `make test` upgrades a Deployment and a DaemonSet on simulated nodes, and test/node has this test on a real kubelet.
func TestAnUpgradeKeepsTheAgentThatWorks(t *testing.T) {
	long(t)
	t.Parallel()
	s := podSite(t, 1)
	s.fleet = newFleetIn(t, plainBed)
	s.agentImages()
	s.reinstall(s.fleet, "site", "--image", mirror+"v1", "--tunnel", "read-only", "--label", "ring=first")
	old := s.pods("towline-agent", mirror+"v1 true")[0]
	template := func() string { return s.field("deployment/towline-agent", ".spec.template") }
	settings := template()
	later := s.simulate("later")
	s.connect(later)
	s.awaitCondition("site", condition.Ready, condition.True)

	const upgradeToCut = "upgrade agents --tag cut --wave ring=first --soak 0s --ready-within 20s"
	upgrade := begin(t, s.hub.CLI(t.Context(), strings.Fields(upgradeToCut+" --wait")...))
	broken := s.pods("towline-agent", mirror+"cut false", mirror+"v1 true")[0]
	logs(t, s.member.Pod(s.home, broken).Process, "not ready until this replica has reached the hub")
	equal(t, "the exit code", upgrade.end(), 1)
	contains(t, upgrade.stderr.String(), "revision 2 was rolled back")
	s.refuses("", upgradeToCut, "rollout resume")
	equal(t, "the Deployment's template", template(), settings)
	const revision = `.metadata.annotations.deployment\.kubernetes\.io/revision`
	equal(t, "the number of templates that it has had", s.field("deployment/towline-agent", revision), "1")
	equal(t, "the pod that is left", s.pods("towline-agent", mirror+"v1 true")[0], old)
	equal(t, "the leader", s.leader(), old)
	equal(t, "the times that the link was lost", s.events("Disconnected"), 0)
	equal(t, "whether the later wave has heard of it", strings.Contains(later.Contents()["towline-agent"], "cut"), false)

	contains(t, s.towline("upgrade agents --tag v2 --wave ring=first --soak 1s --wait").Stderr, "has passed on 2 clusters")
	s.pods("towline-agent", mirror+"v2 true")
	equal(t, "the agent's version", s.cluster("site").GetStatus().GetAgentVersion(), releaseVersion)
	equal(t, "the pod's settings", template(), strings.Replace(settings, mirror+"v1", mirror+"v2", 1))

	s.towline("delete distribution towline-agent --wait")
	equal(t, "the image once the distribution is gone", s.field("deployment/towline-agent", "..image"), mirror+"v2")
}

func TestAnUpgradeOfADaemonSetAndWhatIsRefused(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	s := f.join(shared(t), "site", "--daemonset", "--image", mirror+"v1")
	image := func() string {
		return s.kubectl("", "-n", s.home, "get", "daemonset/towline-agent", "-o", "jsonpath={..image}")
	}
	for flags, want := range map[string]string{
		"":                         "--tag or --image",
		"--tag a/b":                "not a tag",
		"--tag a --image b":        "not both",
		"--tag a --wave (":         "not valid",
		"--tag a --max-failures x": "whole number",
	} {
		f.refuses("", "upgrade agents "+flags, want)
	}
	f.towline("upgrade agents --tag v2 --dry-run")
	equal(t, "the distributions so far", f.towline("get distributions -o name").Stdout, "")

	// An image that does not work never gets into the DaemonSet, whose controller would give up an old pod that is not ready.
	candidates := func() string {
		return s.kubectl("", "-n", s.home, "get", "pods", "-l", "towline.io/audition", "-o", "name")
	}
	patchSpec := func(spec string) {
		s.kubectl("", "-n", s.home, "patch", "daemonset/towline-agent", "-p", `{"spec": `+spec+`}`)
	}
	f.towline("upgrade agents --tag " + bed.ImageBroken)
	f.awaitDelivery("towline-agent", "site", towlinev1.DeliveryState_DELIVERY_STATE_APPLYING, "ImagePullBackOff")
	equal(t, "the image", image(), mirror+"v1")
	// A setting that is mended gets a new pod, even if the first cannot be got rid of.
	first := strings.TrimSpace(candidates())
	s.kubectl("", "-n", s.home, "patch", first, "-p", `{"metadata": {"finalizers": ["example.com/stuck"]}}`)
	patchSpec(`{"template": {"spec": {"imagePullSecrets": [{"name": "mirror"}]}}}`)
	eventually(t, "a second pod", func() (string, bool) { return candidates(), len(strings.Fields(candidates())) == 2 })
	s.kubectl("", "-n", s.home, "patch", first, "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
	f.towline("delete distribution towline-agent --orphan --wait")
	eventually(t, "the pod to go", func() (string, bool) { return candidates(), candidates() == "" })

	// A distribution may once have given the DaemonSet a setting.
	const tolerating = "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: towline-agent}, " +
		"spec: {template: {spec: {tolerations: [{key: edge, operator: Exists}]}}}}"
	s.kubectl(tolerating, "-n", s.home, "apply", "--server-side", "--force-conflicts", "--field-manager=towline", "-f", "-")
	f.towline("upgrade agents --image other/agent:v2 --soak 0s --wait")
	equal(t, "the toleration", s.kubectl("", "-n", s.home, "get", "daemonset/towline-agent", "-o", "jsonpath={..tolerations[0].key}"), "edge")
	eventually(t, "the pod to go", func() (string, bool) { return candidates(), candidates() == "" })
	equal(t, "the image", image(), "other/agent:v2")
	f.towline("rollout undo towline-agent --yes")
	eventually(t, "the image that was installed", func() (string, bool) { return image(), image() == mirror+"v1" })

	surge := func(pods int) {
		patchSpec(fmt.Sprintf(`{"updateStrategy": {"rollingUpdate": {"maxSurge": %d, "maxUnavailable": %d}}}`, pods, 1-pods))
	}
	// A fix by hand stays, and the next tag goes on from it.
	f.towline("upgrade agents --tag v3 --soak 0s --wait")
	s.kubectl("", "-n", s.home, "set", "image", "daemonset/towline-agent", "agent=by-hand/agent:v9")
	f.awaitDelivery("towline-agent", "site", drifted, "image was changed by kubectl-set")
	surge(0)
	f.towline("upgrade agents --tag v4 --soak 0s --max-failures 100%")
	f.awaitDelivery("towline-agent", "site", failed, "would stop the agent that works")
	equal(t, "the image", image(), "by-hand/agent:v9")
	surge(1)
	eventually(t, "the tag", func() (string, bool) { return image(), image() == "by-hand/agent:v4" })

	// An upgrade that was rolled back is tried again, once what stopped it is mended.
	eventually(t, "the rollout of v4 to complete", func() (string, bool) {
		said := f.towline("rollout status towline-agent -o json").Stdout
		return said, strings.Contains(said, "ROLLOUT_STATE_COMPLETE")
	})
	surge(0)
	f.refuses("", "upgrade agents --tag mended --soak 0s --wait", "rolled back")
	surge(1)
	f.towline("rollout resume towline-agent")
	eventually(t, "the tag", func() (string, bool) { return image(), image() == "by-hand/agent:mended" })

	s.kubectl("", "-n", s.home, "delete", "daemonset/towline-agent")
	f.towline("upgrade agents --tag v5 --max-failures 100%")
	f.awaitDelivery("towline-agent", "site", failed, "upgrade it by hand")

	other := newFleet(t)
	other.apply("towline-agent --all-clusters", configMap("a", "1"))
	other.refuses("", "upgrade agents --tag v2", "did not make")
}

// The broken replica differs from the proven one in its address, at which no hub answers.
func TestAnUnprovenReplicaTakesOnlyALeaseThatNobodyWants(t *testing.T) {
	t.Parallel()
	const short = "--lease-duration=3s"
	s := newFleet(t).install(shared(t), "site")
	s.agent = s.startAgent(short, "--replica-id=proven")
	s.awaitCondition("site", condition.Ready, condition.True)
	s.ship("app --wait", configMap("a", "1"))
	home := *s
	home.ns = s.home
	eventually(t, "the record of the build", func() (string, bool) { return "none", home.uid("secret/towline-proven") != "" })
	broken := s.startAgent(short, "--replica-id=broken", "--hub="+bed.FreeAddress())
	logs(t, broken.Process, "not ready until")

	standby := s.startAgent(short, "--replica-id=standby", "--standby")
	logs(t, standby.Process, "reached the hub")

	// With no hub to ask, a new replica of the proven build follows at once.
	s.hub.Kill()
	next := s.startAgent(short, "--replica-id=next")
	logs(t, next.Process, "standing by")
	s.agent.Stop()
	home.becomes("lease/towline-agent", ".spec.holderIdentity", "next")
	equal(t, "whether another has led", strings.Contains(broken.Log()+standby.Log(), "leading"), false)

	// Alone, the broken one looks after the cluster, and gives way when a proven one is back.
	next.Stop()
	s.kubectl("", "delete", "configmap/a")
	s.becomes("configmap/a", ".data.value", "1")
	equal(t, "the leader", home.leader(), "broken")
	_, err := bed.Get(t.Context(), http.DefaultClient, "http://"+broken.Ops+"/readyz")
	contains(t, fmt.Sprint(err), "503", "yet to reach the hub")
	s.resume()
	check(t, next.Start())
	home.becomes("lease/towline-agent", ".spec.holderIdentity", "next")
	s.awaitCondition("site", condition.Ready, condition.True)
}

// Otherwise the pod with the new manifest would never replace the old one.
func TestAReplicaForAnotherHubIsReadyByItsToken(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	other := newFleet(t)
	s.reinstall(other, "site")
	next := s.startAgent()
	eventually(t, "the new replica to be ready", func() (any, bool) {
		_, err := bed.Get(t.Context(), http.DefaultClient, "http://"+next.Ops+"/readyz")
		return err, err == nil
	})
	s.agent.Stop()
	other.awaitCondition("site", condition.Ready, condition.True)
}
