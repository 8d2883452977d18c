package images_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/text"
)

func deployment(name, image string) string {
	const format = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s},
  spec: {template: {spec: {containers: [{name: main, image: %q}]}}}}`
	return fmt.Sprintf(format, name, image)
}

// running returns a distribution for all clusters, with one Deployment for each image.
func running(name string, images ...string) *towlinev1.ApplyDistributionRequest {
	var objects []string
	for i, image := range images {
		objects = append(objects, deployment(fmt.Sprint(name, i), image))
	}
	req := hubtest.Distribution(name, "")
	req.Manifests = hubtest.Documents(objects...)
	return req
}

func list(t *testing.T, c *hubtest.Client, request string) []*towlinev1.Image {
	t.Helper()
	req := hubtest.FromYAML(t, &towlinev1.ListImagesRequest{}, "{"+request+"}")
	images, err := seq.Collect(seq.Pages(t.Context(), c.ListImages, req, (*towlinev1.ListImagesResponse).GetImages), 0)
	hubtest.Check(t, err)
	return images
}

// expect compares a list with entries that are each written as "CLUSTER IMAGE STATE REVISION".
func expect(t *testing.T, c *hubtest.Client, request string, want ...string) {
	t.Helper()
	describe := func(i *towlinev1.Image) string {
		entry := fmt.Sprint(i.GetCluster(), " ", i.GetImage(), " ", text.Word(i.GetState()), " ", i.GetRevision())
		if i.GetOffline() {
			entry += " offline"
		}
		return strings.Join(strings.Fields(entry), " ")
	}
	hubtest.EqualList(t, hubtest.Map(list(t, c, request), describe), want...)
}

func keepTwoRevisions(config *hub.Config) { config.KeepRevisions = 2 }

func TestAnOfflineClusterKeepsWhatItLastApplied(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("online")
		ship := h.Join("ship")
		h.Apply(running("web", "nginx:1"))
		ship.Disconnect()
		h.AddCluster("unjoined")
		for _, image := range []string{"nginx:2", "nginx:3", "nginx:4", "nginx:5"} {
			h.Apply(running("web", image))
		}
		h.Advance(time.Hour) // The sweep deletes unused content.
		h.Restart()

		expect(t, h.Client, "image: 'nginx:1'", "ship nginx:1 applied 1 offline")
		expect(t, h.Client, "", "online nginx:5 applied 5", "ship nginx:1 applied 1 offline")
		entry := list(t, h.Client, "cluster: ship")[0]
		hubtest.Equal(t, entry.GetFullName(), "docker.io/library/nginx:1")
		hubtest.EqualList(t, entry.GetObjects(), "Deployment web0")
		hubtest.Equal(t, entry.GetStale() && entry.GetLastSeenTime() != nil, true)

		ship.Connect()
		expect(t, h.Client, "cluster: ship", "ship nginx:5 applied 5")
		expect(t, h.Client, "image: 'nginx:1'")
	}, keepTwoRevisions)
}

func TestAClusterMayRunBothUntilItIsHealthy(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.Apply(running("web", "db", "web:1"))
		a.SetManual(true)
		h.Apply(running("web", "db", "web:2"))
		a.Report("web", hubtest.Waiting, protocol.ReasonWindow)
		expect(t, h.Client, "", "a db applied 1", "a web:1 applied 1")
		a.Report("web", hubtest.Applying, "")
		expect(t, h.Client, "", "a db applied 1", "a web:1 applied 1", "a web:2 possible 2")
		a.Report("web", hubtest.Progressing, "")
		expect(t, h.Client, "", "a db applied 2", "a web:1 possible 1", "a web:2 applied 2")
		a.Report("web", hubtest.Failed, "ImagePullBackOff")

		h.Apply(running("web", "web:3"))
		a.Report("web", hubtest.Failed, "Invalid")
		expect(t, h.Client, "image: web", "a web:1 possible 1", "a web:2 applied 2", "a web:3 possible 3")
		a.Report("web", hubtest.Healthy, "")
		expect(t, h.Client, "", "a web:3 applied 3")
		a.Report("web", hubtest.Failed, "CrashLoopBackOff")
		expect(t, h.Client, "", "a web:3 applied 3")
	})
}

func TestAWaveThatWaitsAndARevert(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		canary := h.Join("canary", "env=test")
		h.Join("prod")
		h.Apply(running("web", "web:1"))
		canary.SetOutcome(hubtest.Progressing, "Unconfirmed")
		next := running("web", "web:2")
		next.Spec.Rollout = &towlinev1.RolloutSpec{Waves: []*towlinev1.Wave{{ClusterSelector: "env=test"}}}
		h.Apply(next)
		expect(t, h.Client, "", "canary web:1 possible 1", "canary web:2 applied 2", "prod web:1 applied 1")

		canary.SetManual(true)
		canary.Report("web", hubtest.Failed, protocol.ReasonReverted)
		expect(t, h.Client, "", "canary web:1 applied 1", "prod web:1 applied 1")
		canary.Disconnect()
		canary.Connect()
		expect(t, h.Client, "cluster: canary", "canary web:1 applied 1")
	})
}

func TestAnOrderThatWasTakenUnheardCountsOnceTheAgentSaysSo(t *testing.T) {
	for _, how := range []string{"in its next Hello", "in a late report"} {
		hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
			a := h.Join("a")
			h.Apply(running("web", "web:1"))
			a.SetManual(true)
			h.Apply(running("web", "web:2"))
			a.Take("web")
			h.Apply(running("web", "web:3"))
			expect(t, h.Client, "", "a web:1 applied 1")

			if how == "in a late report" {
				holding := a.Holding("web")
				holding.Status = hubtest.Status(hubtest.Applying, "")
				a.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Holding{Holding: holding}})
			} else {
				a.Disconnect()
				a.Connect()
			}
			expect(t, h.Client, "", "a web:1 applied 1", "a web:2 possible 2")
		})
	}
}

func TestOverridesAndTheValuesThatWereApplied(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.Join("b")
		h.Join("c", "arch=arm")
		h.ChangeYAML("a", "setValues: {tag: {stringValue: old}}")
		web := running("web", "web:${cluster.values.tag:-stable}")
		web.Spec.Substitute = true
		web.Overrides = []*towlinev1.Override{hubtest.FromYAML(t, &towlinev1.Override{}, fmt.Sprintf(
			"{clusterSelector: arch=arm, manifests: {files: [{name: arm.yaml, text: %q}]}}", deployment("web0", "arm/${cluster.name}")))}
		h.Apply(web)
		expect(t, h.Client, "", "a web:old applied 1", "b web:stable applied 1", "c arm/c applied 1")

		a.Disconnect()
		h.ChangeYAML("a", "setValues: {tag: {stringValue: new}}")
		expect(t, h.Client, "image: 'web:old'", "a web:old applied 1 offline")
		expect(t, h.Client, "image: 'web:new'")
		a.Connect()
		expect(t, h.Client, "image: 'docker.io/library/web:new'", "a web:new applied 1")
		expect(t, h.Client, "clusterSelector: arch=arm", "c arm/c applied 1")
	})
}

func TestARemovalCountsUntilItIsConfirmed(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.Apply(running("web", "web:1"))
		a.SetManual(true)
		_, err := h.DeleteDistribution(t.Context(), &towlinev1.DeleteDistributionRequest{Name: "web", Force: true})
		hubtest.Check(t, err)
		h.Advance(time.Hour)
		expect(t, h.Client, "image: web, distribution: web", "a web:1 removing 1")
		a.ConfirmRemoval("web")
		expect(t, h.Client, "")
	})
}

func TestEverySearchShowsWhatIsUnknown(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.Apply(running("web", "web:1"))
		backup := h.Backup()
		h.Apply(running("web", "web:2"))
		h.Restore(backup)
		expect(t, h.Client, "image: 'web:2'", "a unknown 0 offline")
		hubtest.Contains(t, list(t, h.Client, "")[0].GetMessage(), "restored")

		a.Connect()
		expect(t, h.Client, "", "a unknown 0", "a web:1 possible 1")
		hubtest.Contains(t, list(t, h.Client, "image: other")[0].GetMessage(), "Held")

		a.SetManual(true)
		h.Apply(running("web", "web:3"))
		expect(t, h.Client, "image: other", "a unknown 0")
		a.Report("web", hubtest.Healthy, "")
		expect(t, h.Client, "", "a web:3 applied 2")
	})
}

func TestUsersSeeOnlyTheImagesOfWhatTheyCanRead(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		oslo := h.Join("oslo", "country=no")
		h.Join("paris", "country=fr")
		editor := h.NewUser(&towlinev1.User{Name: "ed", Role: hubtest.Editor, ClusterSelector: "country=no"})
		operator := h.NewUser(&towlinev1.User{Name: "ola", Role: hubtest.Operator, ClusterSelector: "country=no"})
		team := h.NewUser(&towlinev1.User{Name: "tim", Role: hubtest.Editor, Namespaces: []string{"shop"}})
		h.Apply(running("admins", "secret:1"))
		editor.Apply(running("eds", "ed:1"))

		expect(t, editor, "", "oslo ed:1 applied 1")
		expect(t, team, "")
		expect(t, operator, "", "oslo unknown 0", "oslo ed:1 applied 1")
		for _, guess := range []string{"secret", "wrong"} {
			expect(t, editor, "image: "+guess)
			expect(t, operator, "distribution: admins, image: "+guess, "oslo unknown 0")
		}
		for _, req := range []*towlinev1.ListImagesRequest{{Cluster: "paris"}, {Distribution: "admins"}} {
			_, err := editor.ListImages(t.Context(), req)
			hubtest.Refused(t, err, codes.NotFound, "there is no")
		}
		page, err := team.ListImages(t.Context(), &towlinev1.ListImagesRequest{})
		hubtest.Check(t, err)
		hubtest.Equal(t, page.GetScoped(), true)

		oslo.Disconnect()
		_, err = h.DeleteDistribution(t.Context(), &towlinev1.DeleteDistributionRequest{Name: "admins", Force: true})
		hubtest.Check(t, err)
		h.Settle()
		editor.Apply(running("admins", "ed:2"))
		expect(t, editor, "distribution: admins", "oslo unknown 0 offline")
		expect(t, h.Client, "distribution: admins", "oslo secret:1 applied 0 offline")
	})
}

func TestPagesOfAnySizeGiveTheSameList(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a", "env=prod")
		h.Join("a-1", "env=prod")
		h.Apply(running("web", "x", "y/z"))
		h.Apply(running("web-2", "w"))
		for _, request := range []string{"pageSize: 1", "pageSize: 3", "pageSize: 1, clusterSelector: env=prod"} {
			expect(t, h.Client, request,
				"a x applied 1", "a y/z applied 1", "a-1 x applied 1", "a-1 y/z applied 1", "a w applied 1", "a-1 w applied 1")
		}
		expect(t, h.Client, "clusterSelector: env=none")
	})
}

func TestASearchThatCouldFindNothingIsRefused(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		for _, search := range []string{
			"nginx*", "nginx,redis", "nginx 1.25", "docker://nginx", "nginx:1.2[45]", "nginx.+", "%nginx%", "a;b", strings.Repeat("x", 1025),
		} {
			_, err := h.ListImages(t.Context(), &towlinev1.ListImagesRequest{Image: search})
			hubtest.Invalid(t, err, "image", "as in nginx")
		}
		_, err := h.ListImages(t.Context(), &towlinev1.ListImagesRequest{PageToken: "eA"})
		hubtest.Invalid(t, err, "page_token")
		_, err = h.ListImages(t.Context(), &towlinev1.ListImagesRequest{Cluster: "olso"})
		hubtest.Refused(t, err, codes.NotFound, "olso")
	})
}

func TestFrozenAndPinnedClustersShowWhatTheyHave(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("free")
		h.Join("frozen")
		h.Join("pinned")
		h.Apply(running("web", "web:1"))
		h.Apply(running("web", "web:2"))
		for _, freeze := range []string{
			"name: f, targets: {clusterNames: [frozen]}",
			"name: p, targets: {clusterNames: [pinned]}, distributions: [web], revision: 1",
		} {
			_, err := h.CreateFreeze(t.Context(), hubtest.FromYAML(t, &towlinev1.CreateFreezeRequest{}, "{freeze: {reason: why, "+freeze+"}}"))
			hubtest.Check(t, err)
		}
		h.Settle()
		for _, image := range []string{"web:3", "web:4", "web:5"} {
			h.Apply(running("web", image))
		}
		h.Advance(time.Hour)
		expect(t, h.Client, "image: 'web:1'", "pinned web:1 applied 1")
		expect(t, h.Client, "image: 'web:2'", "frozen web:2 applied 2")
		expect(t, h.Client, "image: 'web:5'", "free web:5 applied 5")
	}, keepTwoRevisions)
}

func reverted(a *hubtest.Agent, healthy int32) {
	holding := a.Holding("web")
	holding.Status = hubtest.Status(hubtest.Failed, protocol.ReasonReverted)
	holding.Status.Objects = &towlinev1.ObjectCounts{Total: 1, Applied: 1, Healthy: healthy}
	a.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Holding{Holding: holding}})
}

func TestARevertedRestartLeavesTheImagesRunning(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.Apply(running("web", "web:1"))
		a.SetManual(true)
		_, err := h.RestartRollout(t.Context(), &towlinev1.RestartRolloutRequest{Distribution: "web"})
		hubtest.Check(t, err)
		h.Settle()
		a.Report("web", hubtest.Progressing, "Unconfirmed")
		reverted(a, 1)
		expect(t, h.Client, "image: web", "a web:1 applied 2")
	})
}

func TestARevertToWhatTheHubHasDroppedIsUnknown(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.Apply(running("web", "web:1"))
		a.SetManual(true)
		h.Apply(running("web", "web:2"))
		a.Report("web", hubtest.Drifted, "Changed") // That hides that the revision is still on trial.
		reverted(a, 1)
		expect(t, h.Client, "image: 'web:1'", "a unknown 0")
	})
}

func TestLaterTroubleDoesNotBringARevertedImageBack(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		h.Apply(running("web", "web:1"))
		a.SetManual(true)
		h.Apply(running("web", "web:2"))
		a.Report("web", hubtest.Progressing, "Unconfirmed")
		reverted(a, 1)
		reverted(a, 0)
		expect(t, h.Client, "", "a web:1 applied 1")
	})
}

func TestANewClusterThatWaitsRunsNothing(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(running("web", "web:1"))
		h.Apply(running("web", "web:2"))
		a := h.Enroll("a")
		a.SetManual(true)
		a.Connect()
		a.Report("web", hubtest.Waiting, protocol.ReasonWindow)
		expect(t, h.Client, "")
	})
}

func TestADistributionThatARestoreHasLostIsUnknown(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		a := h.Join("a")
		backup := h.Backup()
		h.Apply(running("web", "web:1"))
		h.Restore(backup)
		a.Connect()
		expect(t, h.Client, "image: web", "a unknown 0")
	})
}

func TestAnImageThatMayBeTheOneSoughtIsUnknown(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("a")
		h.Apply(running("web", "mirror.example/nginx@sha256:abc", "redis:7"))
		vault := hubtest.Distribution("vault", "")
		vault.Manifests = hubtest.Manifests(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: vault},
  spec: {updateStrategy: {type: OnDelete}, template: {spec: {containers: [{name: main, image: "vault:2"}]}}}}`)
		h.Apply(vault)
		for search, why := range map[string]string{
			"nginx:1.25":       "mirror.example/nginx@sha256:abc has no tag",
			"redis@sha256:def": "redis:7 has no digest",
			"vault:1":          "StatefulSet vault does not replace its pods",
		} {
			expect(t, h.Client, fmt.Sprintf("image: %q", search), "a unknown 0")
			hubtest.Contains(t, list(t, h.Client, fmt.Sprintf("image: %q", search))[0].GetMessage(), why)
		}
		expect(t, h.Client, "image: 'vault:2'", "a vault:2 applied 1")
		for _, search := range []string{"redis:6", "nginx@sha256:def", "mysql:8", "mysql@sha256:def"} {
			expect(t, h.Client, fmt.Sprintf("image: %q", search))
		}
	})
}
