package e2e

import (
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/condition"
)

// rogue enrols a cluster, and returns a client with its key, and the function that opens a link.
func (f *fleet) rogue(name string) (agentv1.AgentServiceClient, func() agentv1.AgentService_ConnectClient) {
	f.t.Helper()
	cluster := f.simulate(name)
	cluster.NodeCount = 0
	f.connect(cluster).Stop()
	agent := agentv1.NewAgentServiceClient(f.dial(cluster))
	return agent, func() agentv1.AgentService_ConnectClient {
		f.t.Helper()
		f.awaitCondition(name, condition.Connected, condition.False)
		link, err := agent.Connect(f.t.Context())
		check(f.t, err)
		check(f.t, link.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Hello{Hello: &agentv1.Hello{}}}))
		_, err = link.Recv()
		check(f.t, err)
		return link
	}
}

func nodesNamed(count int, name func(int) string) *agentv1.AgentMessage {
	report := &agentv1.NodeReport{}
	for i := range count {
		report.Updated = append(report.Updated, &towlinev1.Node{Name: name(i)})
	}
	return &agentv1.AgentMessage{Message: &agentv1.AgentMessage_Nodes{Nodes: report}}
}

func TestABadReportEndsOnlyItsOwnLink(t *testing.T) {
	t.Parallel()
	f := newPostgresFleet(t, "--heartbeat=1m", "--lease=1m") // It is the stricter about text.
	bystander := f.simulate("bystander")
	f.connect(bystander)
	_, open := f.rogue("rogue")
	for want, message := range map[string]*agentv1.AgentMessage{
		"larger than max":        {Message: &agentv1.AgentMessage_Facts{Facts: &agentv1.Facts{Vendor: strings.Repeat("x", 5<<20)}}},
		"over 65536 fields":      nodesNamed(70_000, func(int) string { return "" }),
		"a node has no valid":    nodesNamed(1, func(int) string { return "a\x00" }),
		"a status has no valid":  {Message: &agentv1.AgentMessage_Holding{Holding: &agentv1.Holding{Distribution: "\x00"}}},
		"a removal has no valid": {Message: &agentv1.AgentMessage_Removed{Removed: &agentv1.Removed{}}},
	} {
		link := open()
		err := link.Send(message)
		for err == nil || errors.Is(err, io.EOF) {
			_, err = link.Recv()
		}
		contains(t, err.Error(), want)
	}
	link := open()
	check(t, link.Send(nodesNamed(3, func(int) string { return "twice" })))
	check(t, link.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Facts{Facts: &agentv1.Facts{Vendor: "a\x00b", Region: "\x00"}}}))
	f.awaitCluster("rogue", "its vendor", func(c *towlinev1.Cluster) bool { return c.GetStatus().GetVendor() == "ab" })
	equal(t, "the nodes", f.towline("get nodes --cluster rogue -o name").Stdout, "twice\n")

	f.apply("app --cluster bystander --wait", configMap("a", "1"))
	equal(t, "the number of links that were invalid", metric(t, f.hub.Ops, `towline_links_closed_total{cause="invalid"}`), 5)
	equal(t, "the bystander's Disconnected events", strings.Count(f.towline("get events --cluster bystander").Stdout, "Disconnected"), 0)
}

func TestAFloodIsSlowedDown(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--heartbeat=1m")
	f.connect(f.simulate("bystander"))
	f.apply("app --all-clusters --wait", configMap("a", "1"))
	agent, open := f.rogue("rogue")
	started, link := time.Now(), open()
	const each = 100
	repairs := &agentv1.Repairs{Repairs: slices.Repeat([]*agentv1.Repair{{Distribution: "app"}}, each)}
	var flooding sync.WaitGroup
	t.Cleanup(flooding.Wait)
	flooding.Go(func() {
		for link.Send(&agentv1.AgentMessage{Message: &agentv1.AgentMessage_Repairs{Repairs: repairs}}) == nil { //nolint:revive // To send is all that it does.
		}
	})
	eventually(t, "the flood to be slowed", func() (int, bool) { n := metric(t, f.hub.Ops, "towline_agent_throttled_total"); return n, n > 1 })
	f.apply("other --cluster bystander --wait", configMap("b", "1"))
	if stored, allowed := f.events("DriftRepaired"), 5000+100*time.Since(started).Seconds(); stored < 4000 || float64(stored) > allowed {
		t.Errorf("%d repairs were stored, and the allowance covers %.0f", stored, allowed)
	}

	// Streams that say nothing are bounded in number.
	for method, want := range map[string]codes.Code{"Tunnel": codes.NotFound, "Connect": codes.ResourceExhausted} {
		ended := make(chan error, 100)
		for range cap(ended) {
			flooding.Go(func() {
				var (
					stream grpc.ClientStream
					err    error
				)
				if method == "Tunnel" {
					stream, err = agent.Tunnel(t.Context())
				} else {
					stream, err = agent.Connect(t.Context())
				}
				if err == nil {
					err = stream.RecvMsg(&emptypb.Empty{})
				}
				ended <- err
			})
		}
		equal(t, "the code of the first "+method+" to end", status.Code(<-ended), want)
	}
	equal(t, "whether refusals are counted", metric(t, f.hub.Ops, `towline_link_calls_total{code="ResourceExhausted"}`) > 0, true)
}
