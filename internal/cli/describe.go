package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

const (
	// maxSection is how many rows a section shows. `towline get` has the rest.
	maxSection = 20
	// maxRecent is how many events and revisions are shown.
	maxRecent = 10
)

func (a *app) describeCommand() *cobra.Command {
	describe := func(use, short, example string, complete cobra.CompletionFunc, write func(context.Context, *page, string)) *cobra.Command {
		return &cobra.Command{
			Use: use + " NAME", Aliases: aliases[use], Short: short, Example: example, Args: arguments(1, 1), ValidArgsFunction: complete,
			RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, args []string) error {
				p := &page{out: a.stdout}
				write(ctx, p, args[0])
				return p.err
			}),
		}
	}
	return group("describe KIND NAME", "Show all about one cluster or distribution", "  towline describe cluster shop-1\n  towline describe distribution shop",
		describe("cluster", "Show a cluster's facts, conditions, nodes, distributions and events", "  towline describe cluster shop-1", a.completeCluster(), a.describeCluster),
		describe("distribution", "Show a distribution's state on each cluster, its problems and its history", "  towline describe distribution shop", a.completeDistribution(), a.describeDistribution),
	)
}

// page is the output of a describe. After an error it writes nothing more.
type page struct {
	out io.Writer
	err error
}

// fields writes labels and values in turn, but for those with no value.
func (p *page) fields(pairs ...string) {
	t := &table{out: p.out}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			t.add(pair[0]+":", pair[1])
		}
	}
	if p.err == nil {
		p.err = t.flush()
	}
}

func section[T any](p *page, title string, columns []column[T], items []T) {
	if p.err != nil || len(items) == 0 {
		return
	}
	t := &table{out: p.out, indent: "  "}
	t.add(titles(columns, false)...)
	for _, item := range items[:min(len(items), maxSection)] {
		t.add(row(columns, false, item)...)
	}
	if len(items) > maxSection {
		title += fmt.Sprintf(" (%d of %d)", maxSection, len(items))
	}
	_, _ = fmt.Fprintf(p.out, "\n%s:\n", title)
	p.err = t.flush()
}

// gather is seq.Collect for a page.
func gather[T any](p *page, items iter.Seq2[T, error], limit int) (all []T) {
	if p.err == nil {
		all, p.err = seq.Collect(items, limit)
	}
	return all
}

// recent returns the newest of a list that runs newest first, oldest first.
func recent[T any](p *page, items iter.Seq2[T, error]) []T {
	newest := gather(p, items, maxRecent)
	slices.Reverse(newest)
	return newest
}

func (a *app) describeCluster(ctx context.Context, p *page, name string) {
	var c *towlinev1.Cluster
	if c, p.err = a.hub.Clusters.GetCluster(ctx, &towlinev1.GetClusterRequest{Name: name}); p.err != nil {
		return
	}
	s, state, nodes := c.GetStatus(), clusterState(c), ""
	if s.GetKubernetesVersion() != "" {
		nodes = fmt.Sprintf("%d, of which %d ready", s.GetNodeCount(), s.GetReadyNodeCount())
		if s.GetStale() {
			state += " (the facts below are stale)"
		}
	}
	p.fields(
		"Name", c.GetName(), "UID", c.GetUid(), "Status", state, "Mode", clusterMode(c),
		"Labels", formatLabels(c.GetLabels()), "Values", formatMap(c.GetValues(), display.Value), "Secrets", strings.Join(c.GetSecretKeys(), ","),
		"Time zone", c.GetTimeZone(),
		"Created", display.When(c.GetCreateTime()), "Last seen", display.When(s.GetLastSeenTime()),
		"Kubernetes", s.GetKubernetesVersion(), "Vendor", strings.TrimSpace(s.GetVendor()+" "+s.GetVendorVersion()), "Console", s.GetConsoleUrl(),
		"Cloud", s.GetCloud(), "Region", s.GetRegion(), "API endpoint", s.GetApiEndpoint(), "Cluster ID", s.GetClusterId(),
		"Nodes", nodes, "Capacity", formatResources(s.GetCapacity(), s.GetAllocatable()), "Workers", formatResources(s.GetWorkerCapacity(), s.GetWorkerAllocatable()),
		"Tunnel", protocol.TunnelWord(s.GetTunnel()), "Services", strings.Join(s.GetServices(), ", "),
		"Agent", s.GetAgentVersion(), "Certificate ends", display.When(s.GetCertificateExpireTime()),
	)
	section(p, "Conditions", conditionColumns, s.GetConditions())
	section(p, "Nodes", nodeColumns, gather(p, a.hub.ListNodes(ctx, &towlinev1.ListNodesRequest{Cluster: name, PageSize: 1000}), 0))
	deliverySections(p, "Distributions", gather(p, a.hub.ListDeliveries(ctx, &towlinev1.ListDeliveriesRequest{Cluster: name, PageSize: 1000}), 0))
	section(p, "Events", eventColumns, recent(p, a.hub.ListEvents(ctx, &towlinev1.ListEventsRequest{Cluster: name})))
}

func (a *app) describeDistribution(ctx context.Context, p *page, name string) {
	var d *towlinev1.Distribution
	if d, p.err = a.hub.Distributions.GetDistribution(ctx, &towlinev1.GetDistributionRequest{Name: name}); p.err != nil {
		return
	}
	var rollout *towlinev1.Rollout
	if d.GetSpec().GetRollout() != nil && d.GetDeleteTime() == nil {
		if rollout, p.err = a.hub.Rollouts.GetRollout(ctx, &towlinev1.GetRolloutRequest{Distribution: name}); p.err != nil {
			return
		}
	}
	p.fields(
		"Name", d.GetName(), "UID", d.GetUid(), "Status", distributionState(d), "Rollout", rolloutState(rollout), "Labels", formatLabels(d.GetLabels()),
		"Revision", nonZero(d.GetRevision()), "Objects", number(d.GetObjectCount()), "Targets", display.Targets(d.GetSpec().GetTargets()),
		"Confined to", d.GetScope(), "Namespace", d.GetSpec().GetNamespace(), "Adopt", map[bool]string{true: "yes"}[d.GetSpec().GetAdopt()],
		"Substitute", map[bool]string{true: "yes"}[d.GetSpec().GetSubstitute()], "Drift", display.Drift(d.GetSpec().GetDrift()),
		"Depends on", strings.Join(d.GetSpec().GetDependsOn(), ", "), "Window", display.Window(d.GetSpec().GetRollout().GetWindow()),
		"Created", display.When(d.GetCreateTime()), "Deleted", display.When(d.GetDeleteTime()),
	)
	section(p, "Waves", waveColumns, rollout.GetWaves())
	section(p, "Overrides", overrideColumns, d.GetOverrides())
	deliverySections(p, "Clusters", gather(p, a.hub.ListDeliveries(ctx, &towlinev1.ListDeliveriesRequest{Distribution: name, PageSize: 1000}), 0))
	section(p, "Revisions", revisionColumns, recent(p, a.hub.ListRevisions(ctx, &towlinev1.ListRevisionsRequest{Distribution: name})))
	section(p, "Events", eventColumns, recent(p, a.hub.ListEvents(ctx, &towlinev1.ListEventsRequest{Distribution: name})))
}

// deliverySections writes deliveries, those that need attention first, and then their problems.
func deliverySections(p *page, title string, deliveries []*towlinev1.Delivery) {
	rank := map[towlinev1.DeliveryState]int{towlinev1.DeliveryState_DELIVERY_STATE_FAILED: -1, towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY: 1}
	slices.SortStableFunc(deliveries, func(a, b *towlinev1.Delivery) int { return cmp.Compare(rank[a.GetState()], rank[b.GetState()]) })
	section(p, title, deliveryColumns, deliveries)

	type problem struct {
		on     *towlinev1.Delivery
		object *towlinev1.ObjectStatus
	}
	var problems []problem
	for _, d := range deliveries {
		for _, object := range d.GetProblems() {
			problems = append(problems, problem{d, object})
		}
	}
	section(p, "Objects to note", []column[problem]{
		{title: "DISTRIBUTION", value: func(p problem) string { return p.on.GetDistribution() }},
		{title: "CLUSTER", value: func(p problem) string { return p.on.GetCluster() }},
		{title: "OBJECT", value: func(p problem) string { return display.Object(p.object) }},
		{title: "STATE", value: func(p problem) string { return text.Title(p.object.GetState()) }},
		{title: "MESSAGE", value: func(p problem) string { return p.object.GetMessage() }},
	}, problems)
}
