package content_test

import (
	"maps"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func TestEachClusterGetsTheOverridesThatItMatches(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		usual, small, staging := h.Join("usual"), h.Join("small", "size=small"), h.Join("staging", "env=staging")
		req := app(t, patching("size=small", "data: {content: patched}"), plain)
		own := hubtest.Manifests(hubtest.ConfigMap("b", "own"))
		req.Overrides = append(req.Overrides, &towlinev1.Override{ClusterSelector: "env=staging", Manifests: own})
		h.Apply(req)
		hubtest.Equal(t, usual.Content("app"), "1")
		hubtest.Equal(t, small.Content("app"), "patched")
		hubtest.Equal(t, staging.Content("app"), "own")
		hubtest.Equal(t, len(staging.Objects("app")), 1)

		h.Label("small", "size=large")
		hubtest.Equal(t, small.Content("app"), "1")
	})
}

func TestAnAgentIsSentOnlyTheValuesAndSecretsThatItsObjectsUse(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.ChangeYAML("a", "setValues: {tills: {intValue: 4}, unused: {intValue: 1}}")
		h.SetSecret("a", "db", "hunter2")
		h.SetSecret("a", "other", "hunter3")
		h.Apply(app(t, substitute, hubtest.ConfigMap("a", "${cluster.values.tills}"), secret("s", `{url: "${cluster.secrets.db}"}`)))

		sent := agent.Assignment("app")
		hold := sent.GetHold()
		hubtest.EqualList(t, slices.Collect(maps.Keys(hold.GetValues())), "values.tills")
		hubtest.EqualList(t, slices.Collect(maps.Keys(hold.GetSecrets())), "secrets.db")
		hubtest.Equal(t, string(agent.Blob(hold.GetSecrets()["secrets.db"])), "hunter2")

		h.ChangeYAML("a", "setValues: {unused: {intValue: 2}}")
		hubtest.Equal(t, agent.Assignment("app"), sent)
		h.ChangeYAML("a", "setValues: {tills: {intValue: 5}}")
		hubtest.Equal(t, agent.Assignment("app").GetHold().GetValues()["values.tills"].GetIntValue(), 5)
	})
}

func TestAClusterThatLacksAValueFailsByItself(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("has")
		h.Join("lacks")
		h.ChangeYAML("has", "setValues: {colour: {stringValue: red}}")
		warnings := h.Apply(app(t, substitute, hubtest.ConfigMap("a", "${cluster.values.colour}"))).GetWarnings()
		hubtest.Equal(t, len(warnings), 1)
		hubtest.Contains(t, warnings[0], "it fails on lacks: ", "${cluster.values.colour}", "--value colour=VALUE")
		hubtest.Equal(t, h.Delivery("app", "has").GetState(), hubtest.Healthy)
		hubtest.Equal(t, h.Delivery("app", "lacks").GetState(), hubtest.Failed)

		h.ChangeYAML("lacks", "setValues: {colour: {stringValue: blue}}")
		hubtest.Equal(t, h.Delivery("app", "lacks").GetState(), hubtest.Healthy)
	})
}

func TestAPatchThatIsFoundOutLaterFailsOnlyThatCluster(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Apply(app(t, patching("odd", patchThatFitsNothing), plain))
		h.Label("a", "odd=yes")
		hubtest.Equal(t, h.Delivery("app", "a").GetState(), hubtest.Failed)
		hubtest.Contains(t, h.Delivery("app", "a").GetMessage(), "overrides[0] cannot patch ConfigMap a")
		hubtest.Equal(t, agent.Content("app"), "1")

		h.ChangeYAML("a", "removeLabels: [odd]")
		hubtest.Equal(t, h.Delivery("app", "a").GetState(), hubtest.Healthy)
	})
}

func TestAnAgentGetsOnlyItsOwnContent(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		owner, other := h.Join("owner"), h.Join("other")
		h.Apply(hubtest.Naming("owner", "private", "1"))
		h.Apply(hubtest.Naming("other", "own", "1"))
		private, own := owner.Holding("private").GetContent(), other.Holding("own").GetContent()
		fetch := func(as *hubtest.Agent, distribution string, content, digest []byte) error {
			_, err := as.Fetch(&agentv1.FetchContentRequest{Distribution: distribution, Content: content, Digests: [][]byte{digest}})
			return err
		}
		hubtest.Check(t, fetch(owner, "private", private, private))
		hubtest.Refused(t, fetch(other, "private", private, private), codes.PermissionDenied) // Another's distribution.
		hubtest.Refused(t, fetch(other, "own", private, private), codes.PermissionDenied)     // Another's content.
		hubtest.Refused(t, fetch(other, "own", own, private), codes.PermissionDenied)         // Another's blob.

		_, err := h.DeleteCluster(t.Context(), &towlinev1.DeleteClusterRequest{Name: "owner"})
		hubtest.Check(t, err)
		hubtest.RefusedFor(t, fetch(owner, "private", private, private), codes.Unauthenticated, "KEY_REVOKED")
	})
}
