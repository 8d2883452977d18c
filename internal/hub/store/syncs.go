package store

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/protocol/condition"
)

// Sync says whether a cluster has applied all that it was assigned. The store keeps it up to date.
type Sync struct {
	// Behind has the distributions that it has not, in order.
	Behind []string
	// Since is when its status last changed.
	Since time.Time
}

// Status returns that of the Synced condition, for a cluster whose link is in a state.
func (s Sync) Status(link LinkState) string {
	switch {
	case len(s.Behind) > 0:
		return condition.False
	case link == LinkOffline:
		return condition.Unknown
	}
	return condition.True
}

var intoSyncs, replaceSync = upsert("syncs", "cluster", "behind, since")

// resync brings the syncs of the clusters that have pending writes up to date, and returns the rows that differ.
// Their outlines have been read.
func (t *Tx) resync() (rows [][]any) {
	touched := sets.New(t.dirtyClusters...)
	healed := sets.New[*clusterSlot]()
	for _, slot := range t.dirtyAssignments {
		on := t.clusters[slot.pair.Cluster]
		touched.Insert(on)
		if isHealthy(slot.now) && !isHealthy(slot.stored) {
			healed.Insert(on)
		}
	}
	for on := range touched {
		if on.linkInfo == nil {
			continue
		}
		next := Sync{Behind: t.behind(on), Since: t.now}
		if next.Status(on.linkInfo.Link) == on.firstStatus { // What it has been in the middle of this transaction, nobody has seen.
			next.Since = on.firstSince
		}
		if len(next.Behind) > 0 && healed.Has(on) { // One of them may have waited for that.
			t.AnnounceOrders(on.name)
		}
		if !slices.Equal(next.Behind, on.sync.Behind) || !next.Since.Equal(on.sync.Since) {
			on.sync = next
			rows = append(rows, []any{on.name, strings.Join(next.Behind, " "), next.Since.UnixMilli()})
			t.changed(Change{Topic: TopicCluster, Cluster: on.name})
		}
	}
	slices.SortFunc(rows, func(a, b []any) int { return strings.Compare(a[0].(string), b[0].(string)) }) // Neighbours share pages.
	return rows
}

// behind returns the distributions that a cluster has not applied, in order. Those whose assignments
// have not been read are as they were.
func (t *Tx) behind(cluster *clusterSlot) []string {
	slots := t.assignments[cluster.name]
	wasRead := func(name string) bool { return slots[name] != nil }
	behind := slices.DeleteFunc(slices.Clone(cluster.sync.Behind), wasRead)
	for name, slot := range slots {
		if slot.now != nil && !slot.now.Synced() {
			behind = append(behind, name)
		}
	}
	slices.Sort(behind)
	return behind
}

func isHealthy(a *plan.Assignment) bool {
	return a != nil && a.Delivery.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY
}
