package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/condition"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/text"
)

func age(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return duration.HumanDuration(max(time.Since(t.AsTime()), 0))
}

// when returns "5m ago" or "in 5m".
func when(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	} else if left := time.Until(t.AsTime()); left > time.Second {
		return "in " + duration.HumanDuration(left)
	}
	return age(t) + " ago"
}

func number[N int32 | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// nonZero is number for a count where zero means none.
func nonZero(n int64) string {
	if n == 0 {
		return ""
	}
	return number(n)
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

func formatValue(value *towlinev1.Value) string {
	if _, isText := value.GetKind().(*towlinev1.Value_StringValue); isText {
		return strconv.Quote(value.GetStringValue())
	}
	return manifest.Format(value)
}

func cpu(r *towlinev1.Resources) string {
	return strconv.FormatFloat(float64(r.GetCpuMillis())/1000, 'f', -1, 64)
}

func memory(r *towlinev1.Resources) string {
	return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(r.GetMemoryBytes())/(1<<30)), ".0") + "Gi"
}

func formatResources(capacity, allocatable *towlinev1.Resources) string {
	if capacity == nil {
		return ""
	}
	return fmt.Sprintf("%s CPU, %s, %d pods (allocatable: %s CPU, %s)", cpu(capacity), memory(capacity), capacity.GetPods(), cpu(allocatable), memory(allocatable))
}

func formatTargets(targets *towlinev1.Targets) string {
	if targets.GetAllClusters() {
		return "all clusters"
	}
	return cmp.Or(targets.GetClusterSelector(), text.List(targets.GetClusterNames()))
}

// clusterState sums up a cluster's conditions in a word or two.
func clusterState(cluster *towlinev1.Cluster) string {
	state := "NotReady"
	switch connected := condition.Of(cluster, condition.Connected); {
	case cluster.GetStatus().GetCertificateExpireTime() == nil:
		state = "NotJoined"
	case connected == condition.Unknown:
		state = "Reconnecting"
	case connected != condition.True:
		state = "Offline"
	case condition.Of(cluster, condition.Ready) == condition.True:
		state = "Ready"
	}
	for _, alarm := range []string{condition.DuplicateAgent, condition.ClockSkew} {
		if condition.Of(cluster, alarm) == condition.True {
			state += "," + alarm
		}
	}
	return state
}

func clusterMode(cluster *towlinev1.Cluster) string {
	if cluster.GetPurging() {
		return text.Word(cluster.GetMode()) + ",purging"
	}
	return text.Word(cluster.GetMode())
}

func nodeState(node *towlinev1.Node) string {
	state := "NotReady"
	if condition.Find(node.GetConditions(), condition.Ready).GetStatus() == condition.True {
		state = "Ready"
	}
	if node.GetUnschedulable() {
		state += ",SchedulingDisabled"
	}
	return state
}

// distributionState lists the states of a distribution's deliveries, as in "2 healthy, 1 offline".
func distributionState(dist *towlinev1.Distribution) string {
	s := dist.GetStatus()
	var parts []string
	for _, c := range []struct {
		count int32
		word  string
	}{
		{s.GetFailed(), "failed"}, {s.GetHeld(), "held"}, {s.GetDrifted(), "drifted"}, {s.GetWaiting(), "waiting"}, {s.GetApplying(), "applying"},
		{s.GetProgressing(), "progressing"}, {s.GetHealthy(), "healthy"}, {s.GetRemoving(), "removing"},
		{s.GetNotReady(), "not ready"}, {s.GetOffline(), "offline"},
	} {
		if c.count > 0 {
			parts = append(parts, number(c.count)+" "+c.word)
		}
	}
	state := cmp.Or(strings.Join(parts, ", "), "no clusters")
	if dist.GetDeleteTime() != nil {
		return "deleting: " + state
	}
	return state
}

func deliveryState(d *towlinev1.Delivery) string {
	if d.GetOffline() {
		return text.Title(d.GetState()) + " (offline)"
	} else if d.GetStale() {
		return text.Title(d.GetState()) + " (cluster not ready)"
	}
	return text.Title(d.GetState())
}

func healthyObjects(d *towlinev1.Delivery) string {
	if d.GetObjects().GetTotal() == 0 {
		return ""
	}
	return ratio(d.GetObjects().GetHealthy(), d.GetObjects().GetTotal())
}

func objectName(o *towlinev1.ObjectStatus) string {
	return manifest.Key{Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName()}.String()
}

func formatObjects(s *towlinev1.ObjectSelector) string {
	return strings.TrimSpace(manifest.Key{Kind: cmp.Or(s.GetKind(), "any kind"), Namespace: s.GetNamespace(), Name: s.GetName()}.String())
}

func formatDrift(drift *towlinev1.Drift) string {
	words := text.Word(cmp.Or(drift.GetMode(), towlinev1.DriftMode_DRIFT_MODE_CORRECT))
	for _, rule := range drift.GetIgnore() {
		words += "; ignore " + rule.GetPath() + " of " + formatObjects(rule.GetObjects())
	}
	return words
}
