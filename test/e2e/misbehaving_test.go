package e2e

import (
	"testing"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/condition"
)

// PostgreSQL is stricter than SQLite: it stores no NUL in text, and updates no row twice in one statement.
// The reports that the hub refuses, and floods, are tested in internal/hub/links.
func TestAnOddReportIsStoredOnPostgreSQL(t *testing.T) {
	t.Parallel()
	f := newPostgresFleet(t, "--heartbeat=1m", "--lease=1m")
	cluster := f.simulate("odd")
	cluster.NodeCount = 0
	f.connect(cluster).Stop()
	f.awaitCondition("odd", condition.Connected, condition.False)

	link, err := agentv1.NewAgentServiceClient(f.dial(cluster)).Connect(t.Context())
	check(t, err)
	nodes := &agentv1.NodeReport{Updated: []*towlinev1.Node{{Name: "twice"}, {Name: "twice"}, {Name: "twice"}}}
	for _, message := range []*agentv1.AgentMessage{
		{Message: &agentv1.AgentMessage_Hello{Hello: &agentv1.Hello{}}},
		{Message: &agentv1.AgentMessage_Nodes{Nodes: nodes}},
		{Message: &agentv1.AgentMessage_Facts{Facts: &agentv1.Facts{Vendor: "a\x00b", Region: "\x00"}}},
	} {
		check(t, link.Send(message))
	}
	f.awaitCluster("odd", "its vendor", func(c *towlinev1.Cluster) bool { return c.GetStatus().GetVendor() == "ab" })
	equal(t, "the nodes", f.towline("get nodes --cluster odd -o name").Stdout, "twice\n")
}
