package clusters_test

import (
	"fmt"
	"slices"
	"testing"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol/window"
)

func windowsOf(h *hubtest.Hub, cluster string) string {
	return window.FormatAll(h.Cluster(cluster).GetWindows())
}

func TestWindowsAreCheckedAndStoredInOneForm(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		night := &towlinev1.Window{From: "1:00", To: "5:00"}
		create := &towlinev1.CreateClusterRequest{Cluster: &towlinev1.Cluster{Name: "a", Windows: []*towlinev1.Window{night, night}}}
		created, err := h.CreateCluster(t.Context(), create)
		hubtest.Check(t, err)
		hubtest.Equal(t, len(created.GetWindows()), 1)
		hubtest.EqualMessage(t, created.GetWindows()[0], `{from: "01:00", to: "05:00"}`)

		set := func(windows ...*towlinev1.Window) error {
			change := &towlinev1.ClusterChange{Windows: &towlinev1.WindowList{Windows: windows}}
			_, err := h.UpdateCluster(t.Context(), &towlinev1.UpdateClusterRequest{Name: "a", Change: change})
			return err
		}
		hubtest.Invalid(t, set(night, &towlinev1.Window{From: "11pm"}), "change.windows", `windows[1].from: "11pm"`, `such as "01:30"`)
		hubtest.Invalid(t, set(slices.Repeat([]*towlinev1.Window{night}, 17)...), "change.windows", "limit of 16")
		hubtest.Check(t, set(night))
		hubtest.Equal(t, h.Cluster("a").GetEtag(), created.GetEtag())

		h.Label("a", "env=prod")
		hubtest.Equal(t, windowsOf(h, "a"), "01:00-05:00")
		hubtest.Check(t, set())
		hubtest.Equal(t, windowsOf(h, "a"), "")
		hubtest.Contains(t, fmt.Sprint(h.EventMessages("ClusterUpdated")), "windows removed")
		hubtest.Contains(t, fmt.Sprint(h.Audit(&towlinev1.ListAuditRecordsRequest{})), `"windows"`, `"01:00-05:00"`)
	})
}

func TestAFileOwnsTheWindowsOnceItNamesSome(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		agent.SetManual(true)
		h.ChangeYAML("a", `{windows: {windows: [{from: "01:00", to: "05:00"}]}}`)
		req := hubtest.Distribution("web", "v1")
		req.Spec.Rollout = &towlinev1.RolloutSpec{ClusterWindows: true}
		h.Apply(req)
		mustApplyFiles(t, h.Client, hubtest.ClusterFile("a"))
		hubtest.Equal(t, windowsOf(h, "a"), "01:00-05:00")

		file := hubtest.FromYAML(t, hubtest.ClusterFile("a"), `{windows: [{from: "2:00", to: "3:00"}]}`)
		answer, err := applyFiles(h.Client, file)
		hubtest.Check(t, err)
		h.Settle()
		hubtest.EqualMessage(t, answer[1].GetCluster().GetChanges()[0], `{path: windows, oldValue: "01:00-05:00", newValue: "02:00-03:00"}`)
		hubtest.EqualMessage(t, h.Cluster("a").GetOwnedByFile(), "{windows: true}")
		hubtest.Equal(t, window.Format(agent.Assignment("web").GetTerms().GetWindow()), "02:00-03:00")
		hubtest.Equal(t, mustApplyFiles(t, h.Client, file).GetChanged(), false)

		mustApplyFiles(t, h.Client, hubtest.ClusterFile("a"))
		hubtest.Equal(t, windowsOf(h, "a"), "")

		file.Name = "new"
		mustApplyFiles(t, h.Client, file)
		hubtest.Equal(t, windowsOf(h, "new"), "02:00-03:00")
	})
}
