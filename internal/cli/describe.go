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
	"github.com/towline-io/towline/internal/protocol/window"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

const (
	// maxSection is how many rows a section shows. `towline get` has the rest.
	maxSection = 20
	// maxRecent is how many events and revisions are shown.
	maxRecent = 10
	// largePage reads a long list in few calls.
	largePage = 1000
)

func (a *app) describeCommand() *cobra.Command {
	cluster := a.describeKind("cluster", a.describeCluster)
	cluster.Short = "Show a cluster's facts, conditions, nodes, distributions and events"
	cluster.Example = "  towline describe cluster shop-1"
	cluster.ValidArgsFunction = a.completeCluster()

	distribution := a.describeKind("distribution", a.describeDistribution)
	distribution.Short = "Show a distribution's state on each cluster, its problems and its history"
	distribution.Example = "  towline describe distribution shop\n  towline describe distribution shop -o json"
	distribution.ValidArgsFunction = a.completeDistribution()

	example := cluster.Example + "\n" + distribution.Example
	const short = "Show all about one cluster, distribution, freeze or sync"
	return group("describe KIND NAME", short, example, cluster, distribution, a.describeFreezeCommand(), a.describeSyncCommand())
}

// describeKind returns "describe KIND NAME".
func (a *app) describeKind(kind string, write func(ctx context.Context, p *description, name string) error) *cobra.Command {
	cmd := &cobra.Command{
		Use: kind + " NAME", Aliases: aliases[kind], Args: arguments(1, 1),
		RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, args []string) error {
			p := &description{out: a.stdout}
			if a.report.wanted() {
				p.out = io.Discard // The report takes its place.
			}
			if err := write(ctx, p, args[0]); err != nil {
				return err
			}
			a.report.description = p.document
			return nil
		}),
	}
	a.reportFlag(cmd, structuredOutputs)
	return cmd
}

// description is the output of a describe. After an error it writes nothing more.
type description struct {
	out io.Writer
	err error
	// document is the same for -o, with no list cut short but those of recent events and revisions.
	document jsonObject
}

// fields takes a label, its value, the next label and so on. It skips those with no value.
func (p *description) fields(pairs ...string) {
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

func section[T any](p *description, title string, columns []column[T], items []T) {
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

// collect is seq.Collect that keeps its error in the description.
func collect[T any](p *description, items iter.Seq2[T, error], limit int) (all []T) {
	if p.err == nil {
		all, p.err = seq.Collect(items, limit)
	}
	return all
}

// recent returns the newest of a list that runs newest first, oldest first.
func recent[T any](p *description, items iter.Seq2[T, error]) []T {
	newest := collect(p, items, maxRecent)
	slices.Reverse(newest)
	return newest
}

func (a *app) describeCluster(ctx context.Context, p *description, name string) error {
	cluster, err := a.hub.Clusters.GetCluster(ctx, &towlinev1.GetClusterRequest{Name: name})
	if err != nil {
		return err
	}
	clusterFields(p, cluster)
	freezes := collect(p, a.freezesIfAny(ctx, &towlinev1.ListFreezesRequest{Cluster: name, PageSize: largePage}), 0)
	section(p, "Freezes", freezeColumns, freezes)
	section(p, "Conditions", conditionColumns, cluster.GetStatus().GetConditions())
	nodes := collect(p, a.hub.ListNodes(ctx, &towlinev1.ListNodesRequest{Cluster: name, PageSize: largePage}), 0)
	section(p, "Nodes", nodeColumns, nodes)
	deliveries := collect(p, a.hub.ListDeliveries(ctx, &towlinev1.ListDeliveriesRequest{Cluster: name, PageSize: largePage}), 0)
	deliverySections(p, "Distributions", deliveries)
	events := recent(p, a.hub.ListEvents(ctx, &towlinev1.ListEventsRequest{Cluster: name}))
	section(p, "Events", eventColumns, events)
	p.document = jsonObject{
		"cluster": message{Message: cluster}, "nodes": messages(nodes), "deliveries": messages(deliveries), "events": messages(events),
		"freezes": messages(freezes),
	}
	return p.err
}

func clusterFields(p *description, c *towlinev1.Cluster) {
	s := c.GetStatus()
	state, hidden := clusterState(c), s.GetUnreadableDistributionCount()
	var nodes string
	if s.GetKubernetesVersion() != "" {
		nodes = fmt.Sprintf("%d, of which %d ready", s.GetNodeCount(), s.GetReadyNodeCount())
		if s.GetStale() {
			state += " (the facts below are stale)"
		}
	}
	p.fields(
		"Name", c.GetName(),
		"UID", c.GetUid(),
		"Status", state,
		"Cause", s.GetStateMessage(),
		"Mode", clusterMode(c),
		"Freeze on site", display.SiteFreeze(c),
		"Labels", formatLabels(c.GetLabels()),
		"Values", formatMap(c.GetValues(), display.Value),
		"Secrets", strings.Join(c.GetSecretKeys(), ","),
		"Time zone", c.GetTimeZone(),
		"Windows", window.FormatAll(c.GetWindows()),
		"Next window", display.NextWindow(c),
		"Its file owns", describeOwned(c),
		"Created", display.When(c.GetCreateTime()),
		"Last seen", display.When(s.GetLastSeenTime()),
		"Facts from", display.When(s.GetFactsTime()),
		"Kubernetes", s.GetKubernetesVersion(),
		"Vendor", strings.TrimSpace(s.GetVendor()+" "+s.GetVendorVersion()),
		"Console", s.GetConsoleUrl(),
		"Cloud", s.GetCloud(),
		"Region", s.GetRegion(),
		"API endpoint", s.GetApiEndpoint(),
		"Cluster ID", s.GetClusterId(),
		"Nodes", nodes,
		"Capacity", formatResources(s.GetCapacity(), s.GetAllocatable()),
		"Workers", formatResources(s.GetWorkerCapacity(), s.GetWorkerAllocatable()),
		"Tunnel", protocol.TunnelWord(s.GetTunnel()),
		"Services", strings.Join(s.GetServices(), ", "),
		"Agent", s.GetAgentVersion(),
		"Certificate ends", display.When(s.GetCertificateExpireTime()),
		"Also has", wordIf(hidden > 0, text.Count(hidden, "distribution")+" that you cannot read"),
	)
}

func (a *app) describeDistribution(ctx context.Context, p *description, name string) error {
	dist, err := a.hub.Distributions.GetDistribution(ctx, &towlinev1.GetDistributionRequest{Name: name})
	if err != nil {
		return err
	}
	var rollout *towlinev1.Rollout
	if dist.GetSpec().GetRollout() != nil && dist.GetDeleteTime() == nil {
		if rollout, err = a.hub.Rollouts.GetRollout(ctx, &towlinev1.GetRolloutRequest{Distribution: name}); err != nil {
			return err
		}
	}
	distributionFields(p, dist, rollout)
	freezes := collect(p, a.freezesIfAny(ctx, &towlinev1.ListFreezesRequest{Distribution: name, PageSize: largePage}), 0)
	section(p, "Freezes", freezeColumns, freezes)
	section(p, "Waves", waveColumns, rollout.GetWaves())
	section(p, "Overrides", overrideColumns, dist.GetOverrides())
	deliveries := collect(p, a.hub.ListDeliveries(ctx, &towlinev1.ListDeliveriesRequest{Distribution: name, PageSize: largePage}), 0)
	deliverySections(p, "Clusters", deliveries)
	revisions := recent(p, a.hub.ListRevisions(ctx, &towlinev1.ListRevisionsRequest{Distribution: name}))
	section(p, "Revisions", columnsOfRevisions(revisions), revisions)
	events := recent(p, a.hub.ListEvents(ctx, &towlinev1.ListEventsRequest{Distribution: name}))
	section(p, "Events", eventColumns, events)
	p.document = jsonObject{
		"distribution": message{Message: dist}, "deliveries": messages(deliveries), "revisions": messages(revisions), "events": messages(events),
		"freezes": messages(freezes),
	}
	if rollout != nil {
		p.document["rollout"] = message{Message: rollout}
	}
	return p.err
}

func distributionFields(p *description, d *towlinev1.Distribution, rollout *towlinev1.Rollout) {
	spec := d.GetSpec()
	p.fields(
		"Name", d.GetName(),
		"UID", d.GetUid(),
		"Status", distributionState(d),
		"Rollout", rolloutState(rollout),
		"Labels", formatLabels(d.GetLabels()),
		"Revision", nonZero(d.GetRevision()),
		"Source revision", d.GetSourceRevision(),
		"Objects", number(d.GetObjectCount()),
		"Charts", formatCharts(d.GetCharts()),
		"Targets", display.Targets(spec.GetTargets()),
		"Confined to", d.GetScope(),
		"Team namespaces", strings.Join(d.GetNamespaces(), ", "),
		"Team secrets", strings.Join(d.GetSecrets(), ", "),
		"Namespace", spec.GetNamespace(),
		"Adopt", wordIf(spec.GetAdopt(), "yes"),
		"Substitute", wordIf(spec.GetSubstitute(), "yes"),
		"Drift", display.Drift(spec.GetDrift()),
		"Health", strings.Join(display.HealthRules(spec.GetHealth()), "; "),
		"Depends on", strings.Join(spec.GetDependsOn(), ", "),
		"Window", display.RolloutWindow(spec.GetRollout()),
		"Pre-pull", wordIf(spec.GetRollout().GetPrePull(), "yes"),
		"Created", display.When(d.GetCreateTime()),
		"Deleted", display.When(d.GetDeleteTime()),
	)
}

// deliverySections writes deliveries, those that need attention first, and then their problems.
func deliverySections(p *description, title string, deliveries []*towlinev1.Delivery) {
	rank := map[towlinev1.DeliverySummary]int{
		towlinev1.DeliverySummary_DELIVERY_SUMMARY_FAILED:  -1,
		towlinev1.DeliverySummary_DELIVERY_SUMMARY_HEALTHY: 1,
	}
	slices.SortStableFunc(deliveries, func(a, b *towlinev1.Delivery) int {
		return cmp.Compare(rank[display.Summary(a)], rank[display.Summary(b)])
	})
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
