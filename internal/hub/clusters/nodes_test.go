package clusters_test

import (
	"strings"
	"testing"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func reportNodes(t *testing.T, agent *hubtest.Agent, report string) {
	t.Helper()
	nodes := hubtest.FromYAML(t, &agentv1.NodeReport{}, report)
	agent.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Nodes{Nodes: nodes}})
}

func listNodes(t *testing.T, h *hubtest.Hub) []*towlinev1.Node {
	t.Helper()
	resp, err := h.ListNodes(t.Context(), &towlinev1.ListNodesRequest{Cluster: "a"})
	hubtest.Check(t, err)
	return resp.GetNodes()
}

func TestNodesFollowTheReports(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Join("a")
		names := func() []string { return hubtest.Map(listNodes(t, h), (*towlinev1.Node).GetName) }
		reportNodes(t, agent, "updated: [{name: one}, {name: two}, {name: three}]")
		hubtest.EqualList(t, names(), "one", "three", "two")
		reportNodes(t, agent, "{removed: [two], updated: [{name: four}]}")
		hubtest.EqualList(t, names(), "four", "one", "three")
		reportNodes(t, agent, "{complete: true, names: [one], digest: c3Vt}")
		hubtest.EqualList(t, names(), "one")

		// The digest spares a new link a whole report.
		agent.Received()
		agent.Connect()
		hubtest.Equal(t, string(agent.Received()[0].GetWelcome().GetNodesDigest()), "sum")
	})
}

func TestANodeThatIsTooLargeKeepsOnlyItsNameAndResources(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		reportNodes(t, h.Join("a"), "updated: [{name: big, capacity: {pods: 9}, osImage: "+strings.Repeat("x", 32<<10)+"}]")
		hubtest.EqualMessage(t, listNodes(t, h)[0], "{name: big, capacity: {pods: 9}}")
	})
}

func TestABadNodeReportEndsTheLink(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		agent := h.Enroll("a")
		for report, message := range map[string]string{
			"updated: [{name: good}, {name: Not_A_Name}]": "a node has no valid name",
			"digest: " + strings.Repeat("xxxx", 22):       "the node report is too large",
		} {
			agent.Connect()
			reportNodes(t, agent, report)
			hubtest.Invalid(t, agent.LinkError(), "nodes", message)
		}
		hubtest.Equal(t, len(listNodes(t, h)), 0)
	})
}
