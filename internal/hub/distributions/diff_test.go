package distributions_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

// diff is what a diff has sent: its summary, the clusters of each group, and the hunks of all objects.
type diff struct {
	*towlinev1.DiffSummary
	groups []string
	hunks  string
}

func readDiff(stream grpc.ServerStreamingClient[towlinev1.DiffDistributionResponse], openErr error) (d diff, _ error) {
	parts, err := hubtest.ReadAll(stream, openErr)
	if err != nil {
		return diff{}, err
	}
	d.DiffSummary = parts[0].GetSummary()
	for _, part := range parts[1:] {
		if group := part.GetGroup(); group != nil {
			d.groups = append(d.groups, strings.Join(group.GetClusters(), ","))
		}
		d.hunks += part.GetObject().GetHunks()
	}
	return d, nil
}

func diffApply(t *testing.T, client *hubtest.Client, req *towlinev1.ApplyDistributionRequest) diff {
	t.Helper()
	d, err := readDiff(client.DiffDistribution(t.Context(), &towlinev1.DiffDistributionRequest{Apply: req}))
	hubtest.Check(t, err)
	return d
}

func diffRevisions(t *testing.T, h *hubtest.Hub, fields string) (diff, error) {
	t.Helper()
	return readDiff(h.DiffRevisions(t.Context(), hubtest.FromYAML(t, &towlinev1.DiffRevisionsRequest{Distribution: "web"}, "{"+fields+"}")))
}

func TestADiffListsTheClustersThatAreGainedAndLostAndChangesNothing(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		for _, name := range []string{"prod", "old", "new"} {
			h.AddCluster(name, "env="+name)
		}
		first := hubtest.Selecting("env in (prod,old)", "web", "v1")
		h.Apply(first)
		events := len(h.Events(""))
		hubtest.EqualMessage(t, diffApply(t, h.Client, first).DiffSummary, "{}")

		moved := diffApply(t, h.Client, hubtest.Selecting("env in (prod,new)", "web", "v1"))
		hubtest.Equal(t, moved.GetChanged(), true)
		hubtest.EqualList(t, moved.GetGainedClusters(), "new")
		hubtest.EqualList(t, moved.GetLostClusters(), "old")
		hubtest.EqualList(t, moved.groups, "new", "old")
		hubtest.Contains(t, moved.GetSettings(), "+    clusterSelector: env in (prod,new)")
		hubtest.EqualList(t, moved.GetWarnings(), "the apply would need --max-removals 1")

		hubtest.Equal(t, len(h.Events("")), events)
		hubtest.Equal(t, h.Distribution("web").GetRevision(), 1)
	})
}

func TestADiffShowsAConfinedUserOnlyTheirClusters(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.AddCluster("north", "region=north")
		h.AddCluster("hidden")
		vic := h.NewUser(&towlinev1.User{Name: "vic", Role: hubtest.Viewer, ClusterSelector: "region=north"})
		d := diffApply(t, vic, web(t, ""))
		hubtest.EqualList(t, d.GetGainedClusters(), "north")
		hubtest.EqualList(t, d.groups, "north")
		hubtest.EqualList(t, d.GetWarnings())
	})
}

func TestADiffListsWhatAnApplyWouldOverrule(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		h.Apply(web(t, ""))
		backup := h.Backup()
		h.Apply(hubtest.Distribution("web", "v2"))
		h.Restore(backup)
		agent.Connect()
		hubtest.EqualMessage(t, diffApply(t, h.Client, web(t, "")).DiffSummary, "{changed: true, heldClusters: [a]}")

		h.Apply(web(t, ""))
		hubtest.Equal(t, agent.Content("web"), "v1")
		hubtest.EqualList(t, h.EventMessages("DistributionApplied"),
			"revision 1, with 1 object", "revision 1 applied again, over what was held or waiting")
	})
}

func TestADiffRefusesWhatAnApplyWould(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		_, err := readDiff(h.DiffDistribution(t.Context(), &towlinev1.DiffDistributionRequest{Apply: web(t, "name: My_App")}))
		hubtest.Invalid(t, err, "name", "not a valid distribution name")
	})
}

func TestRevisionsAreComparedWithTheOneBeforeByDefault(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.AddCluster("a")
		h.Apply(hubtest.Distribution("web", "v1"))
		_, err := diffRevisions(t, h, "")
		hubtest.Refused(t, err, codes.FailedPrecondition, "revision 1 of web has none before it")

		h.Apply(hubtest.Distribution("web", "v2"))
		h.Apply(hubtest.Distribution("web", "v3"))
		for fields, want := range map[string]string{
			"":                               "-  content: v2\n+  content: v3\n",
			"toRevision: 2":                  "-  content: v1\n+  content: v2\n",
			"fromRevision: 3, toRevision: 1": "-  content: v3\n+  content: v1\n",
		} {
			d, err := diffRevisions(t, h, fields)
			hubtest.Check(t, err)
			hubtest.Contains(t, d.hunks, want)
		}
		for _, fields := range []string{"fromRevision: 9", "toRevision: 9"} {
			_, err := diffRevisions(t, h, fields)
			hubtest.Refused(t, err, codes.NotFound, "the hub keeps no revision 9 of web", "towline rollout history web")
		}
	})
}

func TestAnUndoIsComparedOnTheClustersThatHaveTheRevision(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Join("first", "env=prod")
		h.Join("added", "env=test")
		h.Join("no-target")
		behind := h.Join("behind", "env=prod")
		h.Apply(hubtest.Selecting("env=prod", "web", "v1"))
		behind.Disconnect()
		h.Apply(hubtest.Selecting("env", "web", "v2"))

		// An undo keeps the newest targets, so it loses no cluster.
		undo, err := diffRevisions(t, h, "fromRevision: 2, toRevision: 1, asUndo: true")
		hubtest.Check(t, err)
		hubtest.EqualMessage(t, undo.DiffSummary, "changed: true")
		hubtest.EqualList(t, undo.groups, "added,first")

		plain, err := diffRevisions(t, h, "fromRevision: 2, toRevision: 1")
		hubtest.Check(t, err)
		hubtest.EqualList(t, plain.GetLostClusters(), "added")
	})
}
