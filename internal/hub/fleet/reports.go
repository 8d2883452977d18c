package fleet

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/condition"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/text"
)

// Limits on what the hub stores on an agent's word.
const (
	maxField      = 256
	maxNodes      = 20_000
	maxNodeBytes  = 32 << 10
	maxNodesBytes = 64 << 20
	maxDigest     = 64
)

func clipField(s string) string { return text.Clip(s, maxField) }

// ReportFacts stores what an agent says about its cluster.
func (f *Fleet) ReportFacts(ctx context.Context, link Link, facts *agentv1.Facts) error {
	return f.amend(ctx, link, func(ctx context.Context, e *edit, cluster *store.Cluster) error {
		if err := e.takeFacts(ctx, cluster, facts); err != nil {
			return err
		}
		return e.save(ctx, cluster)
	})
}

func (e *edit) takeFacts(ctx context.Context, cluster *store.Cluster, facts *agentv1.Facts) error {
	about := aboutCluster(cluster.GetName())
	if problem := text.Clip(facts.GetApiError(), protocol.MaxMessage); problem != "" {
		// The other facts stay as they were last known.
		if was := e.setCondition(cluster, condition.Ready, condition.False, "APIUnreachable", problem); was != condition.False {
			e.warn(about, "NotReady", "the cluster's API does not answer: %s", problem)
		}
		return nil
	}
	if was := e.setCondition(cluster, condition.Ready, condition.True, "APIAnswers", "the cluster's API answers"); was == condition.False {
		e.note(about, "Ready", "the cluster's API answers again")
	}

	s := cluster.GetStatus()
	s.KubernetesVersion, s.ClusterId = clipField(facts.GetKubernetesVersion()), clipField(facts.GetClusterId())
	s.NodeCount, s.ReadyNodeCount = facts.GetNodeCount(), facts.GetReadyNodeCount()
	s.Capacity, s.Allocatable = facts.GetCapacity(), facts.GetAllocatable()
	s.WorkerCapacity, s.WorkerAllocatable = facts.GetWorkerCapacity(), facts.GetWorkerAllocatable()
	s.ApiEndpoint, s.ConsoleUrl = webURL(facts.GetApiEndpoint()), webURL(facts.GetConsoleUrl())
	s.Vendor, s.VendorVersion = clipField(facts.GetVendor()), clipField(facts.GetVendorVersion())
	s.Cloud, s.Region = clipField(facts.GetCloud()), clipField(facts.GetRegion())
	return e.detectLabels(ctx, cluster)
}

// webURL returns s if it is safe to offer as a link.
func webURL(s string) string {
	if u, err := url.Parse(s); err != nil || len(s) > maxField || u.Scheme != "https" && u.Scheme != "http" || u.User != nil {
		return ""
	}
	return s
}

// detectLabels writes vendor, cloud and region as labels, each the first time that it is known.
func (e *edit) detectLabels(ctx context.Context, cluster *store.Cluster) error {
	s := cluster.GetStatus()
	found := map[string]string{"towline.io/vendor": strings.ToLower(s.GetVendor()), "towline.io/cloud": strings.ToLower(s.GetCloud()), "towline.io/region": s.GetRegion()}
	maps.DeleteFunc(found, func(key, value string) bool {
		return value == "" || len(validation.IsValidLabelValue(value)) > 0 || slices.Contains(cluster.DetectedLabels, key)
	})
	if len(found) == 0 {
		return nil
	}
	cluster.DetectedLabels = slices.AppendSeq(cluster.DetectedLabels, maps.Keys(found))
	if err := e.addLabels(ctx, cluster, found); err != nil {
		return err
	}
	if err := e.save(ctx, cluster); err != nil {
		return err
	}
	return e.replanCluster(ctx, cluster)
}

// ReportNodes stores a difference in a cluster's nodes. It returns how many it had to read for that.
func (f *Fleet) ReportNodes(ctx context.Context, link Link, report *agentv1.NodeReport) (read int, err error) {
	if len(report.GetDigest()) > maxDigest || len(report.GetUpdated()) > maxNodes || len(report.GetRemoved()) > maxNodes {
		return 0, rpcerr.Invalid("nodes", "the node report is too large")
	}
	updated := map[string]*towlinev1.Node{}
	for _, node := range report.GetUpdated() {
		if len(validation.IsDNS1123Subdomain(node.GetName())) > 0 {
			return 0, rpcerr.Invalid("nodes", "a node has no valid name")
		}
		if proto.Size(node) > maxNodeBytes {
			node = &towlinev1.Node{Name: node.GetName(), Capacity: node.GetCapacity(), Allocatable: node.GetAllocatable()}
		}
		updated[node.GetName()] = node
	}
	err = f.amend(ctx, link, func(ctx context.Context, e *edit, cluster *store.Cluster) error {
		sizes, err := e.NodeSizes(ctx, link.Cluster)
		if read = len(sizes); err != nil {
			return err
		}
		gone := report.GetRemoved()
		if report.GetComplete() {
			gone = sets.KeySet(sizes).Delete(report.GetNames()...).UnsortedList()
		}
		// This comes before any write, so that a refusal does not undo other agents' reports.
		if err := checkNodes(sizes, gone, updated); err != nil {
			return err
		}
		cluster.NodesDigest = report.GetDigest()
		return cmp.Or(e.ChangeNodes(ctx, link.Cluster, gone, slices.Collect(maps.Values(updated))), e.PutCluster(ctx, cluster))
	})
	return read, err
}

// checkNodes refuses a change that takes a cluster's nodes past their limits. It changes sizes, which has the stored ones'.
func checkNodes(sizes map[string]int, gone []string, updated map[string]*towlinev1.Node) error {
	for _, name := range gone {
		delete(sizes, name)
	}
	for name, node := range updated {
		sizes[name] = proto.Size(node)
	}
	total := 0
	for _, size := range sizes {
		total += size
	}
	if len(sizes) > maxNodes || total > maxNodesBytes {
		return rpcerr.Invalid("nodes", "the cluster has over %d nodes, or over %d MiB of them", maxNodes, maxNodesBytes>>20)
	}
	return nil
}

// ReportHolding stores the status of one distribution on a cluster.
func (f *Fleet) ReportHolding(ctx context.Context, link Link, holding *agentv1.Holding) error {
	if CheckName("", "", holding.GetDistribution()) != nil {
		return rpcerr.Invalid("holding", "a status has no valid name")
	}
	if s := holding.GetStatus(); s != nil {
		s.Reason, s.Message = clipField(s.GetReason()), text.Clip(s.GetMessage(), protocol.MaxMessage)
		s.Problems = ClipObjects(s.GetProblems(), protocol.MaxProblems)
	}
	return f.report(ctx, link, holding.GetDistribution(), func(ctx context.Context, e *edit) error {
		current, err := e.Assignment(ctx, store.Pair{Distribution: holding.GetDistribution(), Cluster: link.Cluster})
		if err != nil {
			return err
		}
		next := plan.Reinstate(current, holding)
		if next == current {
			return e.take(ctx, step{current, plan.Report(current, holding, e.now)})
		}
		cluster, err := e.Cluster(ctx, link.Cluster)
		if err := cmp.Or(err, e.take(ctx, step{current, next})); err != nil {
			return err
		}
		return e.replanCluster(ctx, cluster)
	})
}

// ReportRemoved ends a removal that an agent confirms.
func (f *Fleet) ReportRemoved(ctx context.Context, link Link, removed *agentv1.Removed) error {
	pair := store.Pair{Distribution: removed.GetDistribution(), Cluster: link.Cluster}
	if CheckName("", "", pair.Distribution) != nil {
		return rpcerr.Invalid("removed", "a removal has no valid name")
	}
	return f.report(ctx, link, pair.Distribution, func(ctx context.Context, e *edit) error {
		current, err := e.Assignment(ctx, pair)
		if err != nil || !plan.Confirms(current, removed) {
			return err
		}
		var kept []string
		for _, object := range ClipObjects(removed.GetKept(), protocol.MaxProblems) {
			kept = append(kept, manifest.Key{Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: object.GetName()}.String())
		}
		switch {
		case current.Order.GetRemove().GetOrphan():
			e.note(pair, "Orphaned", "no longer managed; its objects were left running")
		case len(kept) > 0:
			e.note(pair, "Removed", "removed; kept %s, including %s", text.Count(removed.GetKeptCount(), "object"), text.List(kept))
		default:
			e.note(pair, "Removed", "removed")
		}
		return e.take(ctx, step{current: current})
	})
}

// ClipObjects bounds the number and the size of an agent's object statuses, in place.
func ClipObjects(objects []*towlinev1.ObjectStatus, limit int) []*towlinev1.ObjectStatus {
	objects = objects[:min(len(objects), limit)]
	for _, o := range objects {
		for _, field := range []*string{&o.ApiVersion, &o.Kind, &o.Namespace, &o.Name, &o.Reason} {
			*field = clipField(*field)
		}
		o.Message = text.Clip(o.GetMessage(), protocol.MaxMessage)
	}
	return objects
}

// ReportRepairs records an event for each repair of drift.
func (f *Fleet) ReportRepairs(ctx context.Context, link Link, report *agentv1.Repairs) error {
	return f.report(ctx, link, "", func(ctx context.Context, e *edit) error {
		for _, repair := range report.GetRepairs()[:min(len(report.GetRepairs()), protocol.MaxRepairs)] {
			pair := store.Pair{Distribution: repair.GetDistribution(), Cluster: link.Cluster}
			if assignment, err := e.Assignment(ctx, pair); err != nil {
				return err
			} else if o := repair.GetObject(); assignment != nil {
				key := manifest.Key{Kind: clipField(o.GetKind()), Namespace: clipField(o.GetNamespace()), Name: clipField(o.GetName())}
				e.note(pair, "DriftRepaired", "%s: %s", key, text.Clip(o.GetMessage(), protocol.MaxMessage))
			}
		}
		if untold := report.GetUntold(); untold > 0 {
			e.note(aboutCluster(link.Cluster), "DriftRepaired", "and %s that the agent kept no record of", text.Count(untold, "more repair"))
		}
		return nil
	})
}
