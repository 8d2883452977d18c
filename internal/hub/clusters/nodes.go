package clusters

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/agents"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

// Limits on the nodes of one cluster.
const (
	maxNodes      = 20_000
	maxNodeBytes  = 32 << 10
	maxNodesBytes = 64 << 20
)

// ReportNodes stores a difference in a cluster's nodes. It returns how many it had to read for that.
func (s *Service) ReportNodes(ctx context.Context, link agents.Link, report *agentv1.NodeReport) (read int, err error) {
	updated, err := updatedNodes(report)
	if err != nil {
		return 0, err
	}
	err = link.WriteCluster(ctx, s.db, func(ctx context.Context, tx *txn.Tx, cluster *store.Cluster) error {
		sizes, err := tx.NodeSizes(ctx, link.Cluster)
		if err != nil {
			return err
		}
		read = len(sizes)
		gone := report.GetRemoved()
		if report.GetComplete() {
			gone = sets.KeySet(sizes).Delete(report.GetNames()...).UnsortedList()
		}
		// This comes before any write, so that a refusal does not undo other agents' reports.
		if err := checkNodes(sizes, gone, updated); err != nil {
			return err
		}
		if err := tx.ChangeNodes(ctx, link.Cluster, gone, slices.Collect(maps.Values(updated))); err != nil {
			return err
		}
		cluster.NodesDigest = report.GetDigest()
		return tx.PutCluster(ctx, cluster)
	})
	return read, err
}

// updatedNodes checks a report, and returns its nodes by name. One that is too large keeps only its name and its resources.
func updatedNodes(report *agentv1.NodeReport) (map[string]*towlinev1.Node, error) {
	if len(report.GetDigest()) > agents.MaxDigest || len(report.GetUpdated()) > maxNodes || len(report.GetRemoved()) > maxNodes {
		return nil, rpcerr.Invalid("nodes", "the node report is too large")
	}
	updated := map[string]*towlinev1.Node{}
	for _, node := range report.GetUpdated() {
		if len(validation.IsDNS1123Subdomain(node.GetName())) > 0 {
			return nil, rpcerr.Invalid("nodes", "a node has no valid name")
		}
		if proto.Size(node) > maxNodeBytes {
			node = &towlinev1.Node{Name: node.GetName(), Capacity: node.GetCapacity(), Allocatable: node.GetAllocatable()}
		}
		updated[node.GetName()] = node
	}
	return updated, nil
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
