package clusters

import (
	"context"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

// UpdateMatching changes all the clusters that a request selects, or none. It says what that means for them.
func (s *Service) UpdateMatching(
	ctx context.Context, author string, req *towlinev1.BatchUpdateClustersRequest,
) (resp *towlinev1.BatchUpdateClustersResponse, err error) {
	err = s.db.UpdateWith(ctx, txn.Options{Author: author, DryRun: req.GetValidateOnly()}, func(tx *txn.Tx) (err error) {
		resp, err = s.updateMatching(ctx, tx, req)
		return err
	})
	return resp, err
}

func (s *Service) updateMatching(
	ctx context.Context, tx *txn.Tx, req *towlinev1.BatchUpdateClustersRequest,
) (*towlinev1.BatchUpdateClustersResponse, error) {
	names, err := selected(ctx, tx, req)
	if err != nil {
		return nil, err
	}
	change := req.GetChange()
	if err := checkMode("change.mode", change.GetMode()); err != nil {
		return nil, err
	}
	// A cluster that awaits approval gets nothing anyway, and must not keep a whole group from being suspended.
	skipsPending := req.GetName() == "" && change.GetMode() != towlinev1.ClusterMode_CLUSTER_MODE_UNSPECIFIED
	planner := s.delivery.Planner(tx)
	effects := planner.RecordEffects()
	resp := &towlinev1.BatchUpdateClustersResponse{}
	err = forEach(ctx, tx, names, func(cluster *store.Cluster) error {
		if skipsPending && cluster.GetMode() == towlinev1.ClusterMode_CLUSTER_MODE_PENDING {
			resp.PendingNames = append(resp.PendingNames, cluster.GetName())
			return nil
		}
		resp.Names = append(resp.Names, cluster.GetName())
		hastened, err := s.applyChange(ctx, tx, cluster, change)
		resp.HastenedCount += hastened
		return err
	})
	if err != nil {
		return nil, err
	}
	resp.Removals = planner.Removals()
	resp.Effects = effects.List()
	return resp, planner.CheckRemovals(req.GetMaxRemovals())
}

// selected returns the names of the clusters that a request is about.
func selected(ctx context.Context, tx *txn.Tx, req *towlinev1.BatchUpdateClustersRequest) ([]string, error) {
	name, selector := req.GetName(), req.GetLabelSelector()
	switch {
	case name != "" && selector != "":
		return nil, rpcerr.Invalid("name", "give either a cluster's name or a selector")
	case name != "":
		_, err := find(ctx, tx, name, "")
		return []string{name}, err
	case strings.TrimSpace(selector) == "":
		return nil, rpcerr.Invalid("label_selector", `a selector is required, such as "env=prod"`)
	}
	targets, err := plan.ParseTargets(&towlinev1.Targets{ClusterSelector: selector})
	if err != nil {
		return nil, rpcerr.Invalid("label_selector", "%v", err)
	}
	return matching(ctx, tx, targets)
}

func matching(ctx context.Context, tx *txn.Tx, targets plan.Targets) (names []string, _ error) {
	for cluster, err := range tx.ClusterSummaries(ctx) {
		if err != nil {
			return nil, err
		}
		if targets.Match(cluster.Cluster) {
			names = append(names, cluster.Name)
		}
	}
	return names, nil
}
