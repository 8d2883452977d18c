package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

func number[N int32 | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// nonZero is number for a count where zero means none.
func nonZero(n int64) string {
	if n == 0 {
		return ""
	}
	return number(n)
}

// wordIf returns a word for a setting that is on, and nothing for one that is off.
func wordIf(on bool, word string) string {
	if on {
		return word
	}
	return ""
}

func ratio(part, whole int32) string { return number(part) + "/" + number(whole) }

func formatMap[V any](m map[string]V, format func(V) string) string {
	var items []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		items = append(items, key+"="+format(m[key]))
	}
	return strings.Join(items, ",")
}

func formatLabels(labels map[string]string) string {
	return formatMap(labels, func(value string) string { return value })
}

func formatResources(capacity, allocatable *towlinev1.Resources) string {
	if capacity == nil {
		return ""
	}
	return fmt.Sprintf("%s CPU, %s, %d pods (allocatable: %s CPU, %s)",
		display.CPU(capacity), display.Memory(capacity), capacity.GetPods(), display.CPU(allocatable), display.Memory(allocatable))
}

// clusterState returns a cluster's state, with any alarm and any freeze on site.
func clusterState(cluster *towlinev1.Cluster) string {
	state := display.Joined(text.Words(cluster.GetStatus().GetState()))
	if cluster.GetStatus().GetState() == towlinev1.ClusterState_CLUSTER_STATE_UNSPECIFIED {
		state = linkState(cluster)
	}
	for _, alarm := range []string{condition.DuplicateAgent, condition.ClockSkew} {
		if condition.Of(cluster, alarm) == condition.True {
			state += "," + alarm
		}
	}
	if cluster.GetStatus().GetSiteFreeze() != nil {
		state += "," + protocol.ReasonSiteFreeze
	}
	return state
}

// linkState is all that can be said of a cluster on an older hub, which works out no state.
func linkState(cluster *towlinev1.Cluster) string {
	switch connected := condition.Of(cluster, condition.Connected); {
	case cluster.GetStatus().GetCertificateExpireTime() == nil:
		return "NotJoined"
	case connected == condition.Unknown:
		return "Reconnecting"
	case connected != condition.True:
		return "Offline"
	case condition.Of(cluster, condition.Ready) == condition.True:
		return "Ready"
	}
	return "NotReady"
}

func clusterMode(cluster *towlinev1.Cluster) string {
	if cluster.GetPurging() {
		return text.Word(cluster.GetMode()) + ",purging"
	}
	return text.Word(cluster.GetMode())
}

// distributionState lists the states of a distribution's deliveries, as in "2 healthy, 1 offline".
// It starts with the state of the newest revision if that has stopped or failed.
func distributionState(dist *towlinev1.Distribution) string {
	state := cmp.Or(display.DeliveriesByRevision(dist).String(), "no clusters")
	if dist.GetDeleteTime() != nil {
		return "deleting: " + state
	}
	switch newest := dist.GetStatus().GetRevisionState(); newest {
	case towlinev1.RevisionState_REVISION_STATE_UNSPECIFIED, towlinev1.RevisionState_REVISION_STATE_WAITING,
		towlinev1.RevisionState_REVISION_STATE_PROGRESSING, towlinev1.RevisionState_REVISION_STATE_HEALTHY:
		return state
	default:
		return fmt.Sprintf("revision %d %s: %s", dist.GetRevision(), text.Words(newest), state)
	}
}

func healthyObjects(d *towlinev1.Delivery) string {
	if d.GetObjects().GetTotal() == 0 {
		return ""
	}
	return ratio(d.GetObjects().GetHealthy(), d.GetObjects().GetTotal())
}
