package delivery

import (
	"context"
	"fmt"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/agents"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/text"
)

// ReportHolding stores the status of one distribution on a cluster.
func (s *Service) ReportHolding(ctx context.Context, link agents.Link, holding *agentv1.Holding) error {
	pair := store.Pair{Distribution: holding.GetDistribution(), Cluster: link.Cluster}
	if !request.IsName(pair.Distribution) {
		return rpcerr.Invalid("holding", "a status has no valid name")
	}
	if reported := holding.GetStatus(); reported != nil {
		reported.Reason = agents.ClipField(reported.GetReason())
		reported.Message = agents.ClipMessage(reported.GetMessage())
		reported.Problems = agents.ClipObjects(reported.GetProblems(), protocol.MaxProblems)
	}
	var change Change
	err := link.Write(ctx, s.db, pair.Distribution, func(ctx context.Context, tx *txn.Tx) error {
		if err := tx.NoteHolding(ctx, pair, holding); err != nil {
			return err
		}
		current, err := tx.Assignment(ctx, pair)
		if err != nil {
			return err
		}
		planner := s.Planner(tx)
		if next := plan.Reinstate(current, holding); next != current {
			change = Change{Current: current, Next: next}
			return planner.storeAndReplan(ctx, link.Cluster, change)
		}
		meant, err := planner.excuseHandover(ctx, current, holding)
		if err != nil {
			return err
		}
		change = Change{Current: current, Next: plan.Report(current, meant, tx.Now)}
		if plan.NeedsReplan(current, change.Next) {
			return planner.storeAndReplan(ctx, link.Cluster, change)
		}
		return planner.Store(ctx, change)
	})
	if err != nil {
		return err
	}
	// This waits for the commit, since a write may be tried more than once.
	if change.leavesHealthy() {
		s.leftHealthy.WithLabelValues(text.Word(change.Next.Delivery.GetState())).Inc()
	}
	return nil
}

// storeAndReplan is for a report that changes what a cluster should have. For example, the cluster
// turns out to have started on a revision before its turn was taken away.
func (p *Planner) storeAndReplan(ctx context.Context, name string, change Change) error {
	cluster, err := p.tx.Cluster(ctx, name)
	if err != nil {
		return err
	}
	if err := p.Store(ctx, change); err != nil {
		return err
	}
	return p.ReplanCluster(ctx, cluster)
}

// ReportRemoved ends a removal that an agent confirms.
func (s *Service) ReportRemoved(ctx context.Context, link agents.Link, removed *agentv1.Removed) error {
	pair := store.Pair{Distribution: removed.GetDistribution(), Cluster: link.Cluster}
	if !request.IsName(pair.Distribution) {
		return rpcerr.Invalid("removed", "a removal has no valid name")
	}
	return link.Write(ctx, s.db, pair.Distribution, func(ctx context.Context, tx *txn.Tx) error {
		current, err := tx.Assignment(ctx, pair)
		if err != nil || !plan.Confirms(current, removed) {
			return err
		}
		switch {
		case current.Order.GetRemove().GetOrphan():
			tx.Event(pair, "Orphaned", "no longer managed; its objects were left running")
		case current.Order.GetRecordLost():
			tx.Warn(pair, "RemovalIncomplete",
				"no longer managed, but its objects may still be there: the agent had lost its record of them; delete them by hand")
		default:
			tx.Event(pair, "Removed", "%s", describeRemoval(removed))
		}
		return s.Planner(tx).Store(ctx, Change{Current: current})
	})
}

func describeRemoval(removed *agentv1.Removed) string {
	var kept []string
	for _, object := range agents.ClipObjects(removed.GetKept(), protocol.MaxProblems) {
		kept = append(kept, nameOf(object))
	}
	if len(kept) == 0 {
		return "removed"
	}
	return fmt.Sprintf("removed; kept %s, including %s", text.Count(removed.GetKeptCount(), "object"), text.List(kept))
}

// ReportRepairs records an event for each repair of drift.
func (s *Service) ReportRepairs(ctx context.Context, link agents.Link, report *agentv1.Repairs) error {
	repairs := report.GetRepairs()
	repairs = repairs[:min(len(repairs), protocol.MaxRepairs)]
	return link.Write(ctx, s.db, "", func(ctx context.Context, tx *txn.Tx) error {
		for _, repair := range repairs {
			pair := store.Pair{Distribution: repair.GetDistribution(), Cluster: link.Cluster}
			assignment, err := tx.Assignment(ctx, pair)
			if err != nil {
				return err
			}
			if assignment != nil {
				object := repair.GetObject()
				tx.Event(pair, "DriftRepaired", "%s: %s", nameOf(object), agents.ClipMessage(object.GetMessage()))
			}
		}
		if untold := report.GetUntold(); untold > 0 {
			more := text.Count(untold, "more repair")
			tx.Event(store.Pair{Cluster: link.Cluster}, "DriftRepaired", "and %s that the agent kept no record of", more)
		}
		return nil
	})
}

func nameOf(object *towlinev1.ObjectStatus) string {
	return manifest.Key{
		Kind:      agents.ClipField(object.GetKind()),
		Namespace: agents.ClipField(object.GetNamespace()),
		Name:      agents.ClipField(object.GetName()),
	}.String()
}
