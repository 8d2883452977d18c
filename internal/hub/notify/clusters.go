package notify

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/text/display"
)

// startGrace is how long after the hub's start an agent or a sync has to get through, however long it has been away.
const startGrace = 5 * time.Minute

func (c *comparison) compareClusters(ctx context.Context) error {
	told := c.told.GetClusters()
	if err := c.readClusters(ctx, slices.Concat(told.GetNames(), told.GetDue())); err != nil {
		return err
	}
	after := c.notifier.GetOfflineAfter().AsDuration()
	var all []presence
	for _, cluster := range c.clusters {
		if cluster != nil && cluster.Key != nil && c.scope.Has(cluster.GetLabels()) {
			all = append(all, clusterPresence(cluster, after, c.started))
		}
	}
	tell := func(names []string, areBack bool) bool { return c.add(c.clustersMessage(names, areBack)) }
	c.scanAgainAt(batchingFor(after).compareAbsences(told, all, c.now, tell))
	return nil
}

func connected(cluster *store.Cluster) *towlinev1.Condition {
	return condition.Find(cluster.GetStatus().GetConditions(), condition.Connected)
}

// clusterPresence goes by the Connected condition. That does not change while a cluster is awaited, as after the hub's restart.
func clusterPresence(cluster *store.Cluster, after time.Duration, started time.Time) presence {
	p := presence{name: cluster.GetName()}
	since := connected(cluster).GetLastTransitionTime().AsTime()
	switch {
	case cluster.Link == store.LinkOnline:
		p.backAt = since
	case cluster.Link == store.LinkOffline && isExpectedOnline(cluster):
		p.absentAt = latest(since.Add(after), started.Add(min(after, startGrace)))
	}
	return p
}

func isExpectedOnline(cluster *store.Cluster) bool {
	mode := cluster.GetMode()
	inService := mode == towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE || mode == towlinev1.ClusterMode_CLUSTER_MODE_SUSPENDED
	return inService && connected(cluster).GetReason() != "NeverConnected"
}

func (c *comparison) clustersMessage(names []string, areBack bool) message {
	m := message{Type: "cluster.offline", Time: c.now, Path: c.clustersPath(names, areBack), Count: len(names), Clusters: names}
	after := display.OfflineAfter(c.notifier)
	switch {
	case areBack && len(names) == 1:
		m.Summary = fmt.Sprintf("The cluster %s is back online.", names[0])
	case areBack:
		m.Summary = fmt.Sprintf("%d clusters are back online.", len(names))
	case len(names) == 1:
		m.Summary = fmt.Sprintf("The cluster %s has been offline for more than %s.", names[0], after)
		m.Details = []string{"Now: " + connected(c.clusters[names[0]]).GetMessage()}
	default:
		m.Summary = fmt.Sprintf("%d clusters have been offline for more than %s.", len(names), after)
	}
	if areBack {
		m.Type = "cluster.online"
	}
	return m
}

// clustersPath leads to the one cluster, or else to the fleet with the filters that fit.
func (c *comparison) clustersPath(names []string, areBack bool) string {
	if len(names) == 1 {
		return "/fleet/" + names[0]
	}
	const maxSelector = 500 // A longer one could take the link over Slack's limit.
	filters := url.Values{}
	if !areBack {
		filters.Set("state", "offline")
	}
	if selector := c.notifier.GetClusterSelector(); selector != "" && len(selector) <= maxSelector {
		filters.Set("selector", selector)
	}
	page := url.URL{Path: "/", RawQuery: filters.Encode()}
	return page.String()
}
