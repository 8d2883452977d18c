package sets

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/towline-io/towline/internal/hub/delivery"
	"github.com/towline-io/towline/internal/hub/distributions"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/text"
)

// hiddenName stands for a distribution that the user cannot read.
const hiddenName = "another user's distribution"

// findMoves works out the clusters that each distribution gains and loses.
func (p *setPlan) findMoves(ctx context.Context) (err error) {
	for _, m := range p.members() {
		if err := p.findMovesOf(ctx, m); err != nil {
			return err
		}
		if m.fate == pruned || m.fate == untouched && len(p.changed) == 0 {
			continue
		}
		var warnings []string
		if m.targetCount, warnings, err = distributions.CountTargets(m.after, p.all, p.scope); err != nil {
			return err
		}
		if m.fate == applied {
			m.warnings = warnings
		}
	}
	return nil
}

// reassigns reports whether a distribution is assigned anew on every cluster, and not only on those that change.
func (p *setPlan) reassigns(m *member) bool {
	hastens := m.fate == applied && p.options.GetIgnoreWindow() && plan.HasWindows(m.after.GetSpec().GetRollout())
	return m.fate == pruned || m.isNewRevision() || p.overrules(m) || hastens || p.passesFreezes(m)
}

func (p *setPlan) findMovesOf(ctx context.Context, m *member) error {
	after, err := m.after.Plan()
	if err != nil {
		return err
	}
	after.Deleting = after.Deleting || m.fate == pruned
	clusters := p.all
	if !p.reassigns(m) {
		clusters = p.changed
		moves := func(cluster plan.Cluster) bool {
			was, existed := p.was[cluster.Name]
			return after.Wants(cluster) != (existed && after.Wants(was.Cluster))
		}
		if !slices.ContainsFunc(clusters, moves) {
			return nil
		}
	}
	assignments, err := delivery.ByCluster(ctx, p.reader, m.name())
	if err != nil {
		return err
	}
	for _, cluster := range clusters {
		a := assignments[cluster.Name]
		switch wanted := after.Wants(cluster); {
		case wanted && !a.Present():
			m.gained = append(m.gained, cluster.Name)
		case !wanted && a.Present() && (a.Held == nil || p.overrules(m) && p.scope.Has(cluster.Labels)):
			m.lost = append(m.lost, cluster.Name)
		}
	}
	return nil
}

func (p *setPlan) checkRemovals(context.Context) error {
	removals := map[string][]string{}
	movesHidden := false
	for _, m := range p.members() {
		if err := p.refuse(p.checkNotStranded(m)); err != nil {
			return err
		}
		name := m.name()
		if !m.after.Within(p.scope) {
			name = hiddenName
			movesHidden = movesHidden || len(m.gained) > 0 || len(m.lost) > 0
		}
		if len(m.lost) > len(removals[name]) {
			removals[name] = m.lost
		}
	}
	if movesHidden {
		p.warnings = append(p.warnings, "the Cluster files also change where other users' distributions go")
	}
	return p.refuse(delivery.CheckRemovals(removals, p.options.GetMaxRemovals()))
}

// checkNotStranded refuses new labels that take a skipped distribution off clusters which its files keep it on.
func (p *setPlan) checkNotStranded(m *member) error {
	if m.fate != skipped || m.draft == nil || len(m.lost) == 0 {
		return nil
	}
	wanted, err := m.draft.After.Plan()
	if err != nil {
		return err
	}
	var stranded []string
	for _, cluster := range p.changed {
		if _, isLost := slices.BinarySearch(m.lost, cluster.Name); isLost && wanted.Wants(cluster) {
			stranded = append(stranded, cluster.Name)
		}
	}
	if len(stranded) == 0 {
		return nil
	}
	return inFile(m.file.path, status.Errorf(codes.FailedPrecondition,
		"the new labels would take %s off %s, since its own new targets are not applied: %s; nothing was changed",
		m.name(), text.List(stranded), m.difference.GetMessage()))
}
