package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/install"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/test/bed"
)

const farOff = "2999-01-01T00:00:00Z"

func (s *site) freezeUntil(until string) {
	s.t.Helper()
	s.kubectl("", "annotate", "--overwrite", "namespace", s.home, "towline.io/freeze-until="+until, "towline.io/freeze-reason=stocktaking")
}

func (s *site) thaw() {
	s.t.Helper()
	s.kubectl("", "annotate", "namespace", s.home, "towline.io/freeze-until-")
}

// awaitSiteFreeze waits until the hub shows a freeze on site, or none.
func (s *site) awaitSiteFreeze(want bool) *towlinev1.SiteFreeze {
	s.t.Helper()
	shown := func(c *towlinev1.Cluster) bool { return (c.GetStatus().GetSiteFreeze() != nil) == want }
	return s.awaitCluster(s.name, fmt.Sprint("a freeze on site: ", want), shown).GetStatus().GetSiteFreeze()
}

func (s *site) awaitFrozen(distribution string, state towlinev1.DeliveryState) {
	s.t.Helper()
	equal(s.t, "the reason", s.awaitDelivery(distribution, s.name, state, "frozen on site").GetReason(), protocol.ReasonSiteFreeze)
}

func TestAFreezeOnSiteKeepsWhatTheClusterHas(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", canary, configMap("a", "1"))
	s.ship("old --wait", configMap("b", "1"))

	s.freezeUntil(farOff)
	equal(t, "the reason", s.awaitSiteFreeze(true).GetReason(), "stocktaking")
	s.ship("app", canary, configMap("a", "2"))
	s.ship("new", configMap("c", "1"))
	s.towline("delete distribution old")
	s.awaitFrozen("app", waiting)
	s.awaitFrozen("new", waiting)
	s.awaitFrozen("old", removing)
	s.settle()
	equal(t, "the ConfigMaps", s.configMaps(), "a=1 b=1 canary=1")

	end := time.Now().Add(2 * time.Second)
	s.freezeUntil(end.Format(time.RFC3339Nano))
	s.becomes("configmap/a", ".data.value", "2")
	equal(t, "whether it has ended early", time.Now().Before(end), false)
	s.awaitConfigMaps("a=2 c=1 canary=1")
	s.awaitSiteFreeze(false)
}

func TestAFreezeOnSiteNeedsNeitherTheHubNorARunningAgent(t *testing.T) {
	long(t)
	t.Parallel()
	member, err := testBed.StartMember(t.Context(), bed.MemberOptions{Name: "own", AuditReads: true})
	check(t, err)
	t.Cleanup(member.Stop)
	s := newFleet(t).join(member, "site")
	s.ship("app --wait", canary, configMap("a", "1"))
	s.ship("app --wait", canary, configMap("a", "2"))
	s.goOffline()
	s.towline("rollout undo app")
	s.hub.Kill()
	s.freezeUntil("next Monday")
	check(t, s.agent.Start())
	s.settle()

	s.resume()
	contains(t, s.awaitSiteFreeze(true).GetProblem(), `"next Monday"`, "such as")
	s.awaitFrozen("app", waiting)
	s.settle()
	equal(t, "the ConfigMaps", s.configMaps(), "a=2 canary=1")
	s.thaw()
	s.awaitConfigMaps("a=1 canary=1")

	// Drift repair asks nothing about the freeze.
	s.awaitDelivery("app", s.name, healthy, "")
	asked := s.requestsForOwnNamespace()
	equal(t, "whether the namespace has been read", asked > 0, true)
	s.settle()
	equal(t, "the requests for the namespace", s.requestsForOwnNamespace(), asked)
}

func (s *site) requestsForOwnNamespace() (count int) {
	s.t.Helper()
	events, err := s.member.Audit(s.home)
	check(s.t, err)
	for _, event := range events {
		if event.ObjectRef.Resource == "namespaces" && event.ObjectRef.Name == s.home {
			count++
		}
	}
	return count
}

func TestUnderAFreezeOnSiteTheAgentGoesBackOnlyFromItsOwnFailure(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	const image = ".spec.template.spec.containers[0].image"
	s.ship("app --wait", deployment("web", "web:1"))
	s.ship("app", deployment("web", "broken:2"))
	eventually(t, "the image to fail", func() (string, bool) {
		reason := s.awaitDelivery("app", s.name, progressing, "").GetReason()
		return reason, reason == "ImagePullBackOff"
	})
	s.freezeUntil(farOff)
	s.goOffline() // What it has had before is stored.
	s.comeBack()

	s.ship("app", deployment("web", "web:3"))
	s.awaitFrozen("app", waiting)
	equal(t, "the image", s.field("deployment/web", image), "broken:2")
	s.towline("rollout undo app --to-revision 1")
	s.becomes("deployment/web", image, "web:1")
	s.awaitDelivery("app", s.name, healthy, "")

	s.towline("rollout undo app --to-revision 2")
	s.awaitFrozen("app", waiting)
	equal(t, "the image", s.field("deployment/web", image), "web:1")
}

// restrict starts the agent anew with the least rights that deliver a ConfigMap, and with some verbs on its own namespace.
func (s *site) restrict(verbs string) {
	s.t.Helper()
	s.goOffline()
	rules := `
- {apiGroups: [""], resources: [configmaps, secrets, nodes], verbs: ["*"]}
- {apiGroups: [coordination.k8s.io, apps], resources: ["*"], verbs: ["*"]}
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}`
	if verbs != "" {
		rules += fmt.Sprintf("\n- {apiGroups: [''], resources: [namespaces], resourceNames: [%s], verbs: [%s]}", s.home, verbs)
	}
	const head = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: %s}\nrules:%s\n"
	s.kubectl(fmt.Sprintf(head, s.home, rules), "apply", "-f", "-")
	account := s.home + ":" + install.AgentName
	s.kubectl("", "delete", "clusterrolebinding", install.BindingName(s.home))
	s.kubectl("", "create", "clusterrolebinding", install.BindingName(s.home), "--clusterrole", s.home, "--serviceaccount", account)
	s.comeBack()
}

func TestAnAgentThatMayNotWatchItsNamespaceStillDelivers(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	s.ship("app --wait", configMap("a", "1"))
	const warning = "cannot watch the agent's namespace"

	s.restrict("")
	logs(t, s.agent.Process, warning)
	s.ship("app --wait", configMap("a", "2"))

	// With the right to read it, the agent finds a freeze before it takes anything.
	s.restrict("get")
	s.freezeUntil(farOff)
	s.ship("app", configMap("a", "3"))
	s.awaitFrozen("app", waiting)
	equal(t, "the ConfigMaps", s.configMaps(), "a=2")

	// Rights to that one namespace are enough for the watch.
	warnings := strings.Count(s.agent.Log(), warning)
	s.restrict("get, list, watch")
	s.awaitFrozen("app", waiting)
	s.thaw()
	s.awaitConfigMaps("a=3")
	equal(t, "whether it has warned again", strings.Count(s.agent.Log(), warning) > warnings, false)
}

// Only the program is replaced, so the agent has the rights of the first release's join manifest.
func TestAnAgentUpgradedInPlaceSeesAFreezeAndRestartsNothing(t *testing.T) {
	long(t)
	t.Parallel()
	released := buildRelease(t, releasedCommits[0])
	s := newMixedSite(t, mix{hub: released, command: released, agent: released})
	web := restartingOnChange("web", "web:1")
	s.ship("app --wait", canary, passwordSecret("first"), web)
	s.replaceAgent(testBed.Bin)
	s.freezeUntil(farOff)
	logs(t, s.agent.Process, "frozen on site")

	s.ship("app", canary, passwordSecret("second"), web)
	s.awaitFrozen("app", waiting)
	s.settle()
	equal(t, "the generations", s.generations(), "web=1")
	s.thaw()
	s.awaitHealthyAt("app", 2)
	equal(t, "the generations with the new password", s.generations(), "web=2")
}

// Otherwise drift repair would lift a freeze that somebody sets, or keep one that nobody can lift.
func TestNoDistributionSetsAFreezeOnSite(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	s.ship("app", fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, annotations: {towline.io/freeze-until: "2020-01-01"}}}`,
		s.home))
	s.awaitDelivery("app", s.name, failed, "towline.io/freeze-until")
}

func TestAFreezeOnSiteLosesNothingThatIsHandedOver(t *testing.T) {
	long(t)
	t.Parallel()
	s := newSite(t)
	s.ship("old --wait", canary, configMap("moved", "1"))
	uid := s.field("configmap/moved", ".metadata.uid")
	s.ship("old", canary, annotated(lastingJob("migrate", bed.ImageManual), "towline.io/hook: before"))
	s.becomes("job/migrate", ".metadata.name", "migrate")

	s.freezeUntil(farOff)
	s.ship("heir", configMap("moved", "2"))
	s.awaitFrozen("heir", waiting)
	s.endJob("migrate")
	s.settle()
	equal(t, "the ConfigMaps", s.configMaps(), "canary=1 moved=1")
	s.thaw()
	s.awaitConfigMaps("canary=1 moved=2")
	equal(t, "its UID", s.field("configmap/moved", ".metadata.uid"), uid)
}
