package fleet

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

// sameObjects reports whether two revisions give every cluster the same.
func sameObjects(a, b *store.Distribution) bool {
	hold := func(d *store.Distribution) *agentv1.Hold { return holdOf(d.GetSpec(), nil, plan.Cluster{}) }
	return bytes.Equal(a.Content, b.Content) && proto.Equal(hold(a), hold(b))
}

// launch begins the rollout of a proposal's revision if that is new, and otherwise only lifts its window.
func (e *edit) launch(ctx context.Context, p *proposal, ignoreWindow, undo bool) error {
	dist, before := p.after, p.before.Progress
	if !p.revises() {
		next := proto.CloneOf(before)
		next.Rollout.IgnoreWindow = next.GetRollout().GetIgnoreWindow() || ignoreWindow
		return e.putProgress(ctx, dist, next)
	}
	l := plan.Launch{Distribution: dist.GetName(), UID: dist.GetUid(), Revision: dist.GetRevision(), IgnoreWindow: ignoreWindow, Undo: undo}
	l.AtOnce, l.SameObjects = undo || dist.GetSpec().GetRollout() == nil, sameObjects(p.before, dist)
	if base := before.GetRollout().GetCompletedRevision(); !l.AtOnce && base != 0 {
		completed, err := atRevision(ctx, e.Reader, dist, base)
		if err != nil {
			return err
		}
		// Objects that have been through the waves need not go through them again.
		l.AtOnce = sameObjects(completed, dist)
		l.Undo = l.AtOnce && base != p.before.GetRevision()
	}
	if plan.Active(before) && before.GetRollout().GetState() != towlinev1.RolloutState_ROLLOUT_STATE_FAILED {
		if err := e.SetRolloutState(ctx, dist.GetName(), p.before.GetRevision(), towlinev1.RolloutState_ROLLOUT_STATE_SUPERSEDED); err != nil {
			return err
		}
	}
	return e.putProgress(ctx, dist, plan.Begin(before, l, e.now))
}

// putProgress stores a rollout's progress, if it has changed.
func (e *edit) putProgress(ctx context.Context, dist *store.Distribution, progress *storev1.Progress) error {
	was, now := dist.Progress.GetRollout(), progress.GetRollout()
	if proto.Equal(dist.Progress, progress) {
		return nil
	}
	dist.Progress = progress
	if err := e.PutDistribution(ctx, dist); err != nil || was.GetRevision() == now.GetRevision() && was.GetState() == now.GetState() {
		return err
	}
	return e.SetRolloutState(ctx, dist.GetName(), now.GetRevision(), now.GetState())
}

// underWay reports whether a distribution has a rollout to advance.
func underWay(dist *store.Distribution) bool {
	return dist.GetDeleteTime() == nil && plan.Active(dist.Progress)
}

// changeRollouts changes the progress of every rollout that is under way.
func (e *edit) changeRollouts(ctx context.Context, change func(*storev1.Progress) *storev1.Progress) error {
	distributions, err := store.All(e.Distributions(ctx, ""))
	for _, dist := range distributions {
		if err == nil && underWay(dist) {
			err = e.putProgress(ctx, dist, change(dist.Progress))
		}
	}
	return err
}

// members returns a distribution's targets.
func (e *edit) members(ctx context.Context, dist *store.Distribution) (members []plan.Member, _ error) {
	m, menuErr := e.menuOf(dist)
	current, err := assignmentsBy(ctx, e.Reader, aboutDistribution(dist.GetName()), (*towlinev1.Delivery).GetCluster)
	if err := cmp.Or(menuErr, err); err != nil {
		return nil, err
	}
	for cluster, err := range e.ClusterSummaries(ctx) {
		if err != nil {
			return nil, err
		}
		if m.planned.Wants(cluster.Cluster) {
			members = append(members, plan.Member{Cluster: cluster.Cluster, Presence: cluster.Presence(), Assignment: current[cluster.Name]})
		}
	}
	return members, nil
}

// advance takes a rollout as far as it can go now. It returns when to do so again if nothing happens, or zero.
func (e *edit) advance(ctx context.Context, dist *store.Distribution) (time.Time, error) {
	if !underWay(dist) {
		return time.Time{}, nil
	}
	members, err := e.members(ctx, dist)
	if err != nil {
		return time.Time{}, err
	}
	outcome := plan.Advance(dist.GetSpec().GetRollout(), dist.Progress, members, e.now)
	return outcome.Next, e.carryOut(ctx, dist, members, outcome)
}

// carryOut stores what has been decided about a rollout.
func (e *edit) carryOut(ctx context.Context, dist *store.Distribution, members []plan.Member, outcome plan.Outcome) error {
	if err := e.putProgress(ctx, dist, outcome.Progress); err != nil {
		return err
	}
	for _, event := range outcome.Events {
		noted := e.note(aboutDistribution(dist.GetName()), event.Reason, "%s", event.Message)
		if noted.User = ""; event.Warning { // It is the hub's decision, whoever prompted it.
			noted.Severity = towlinev1.Severity_SEVERITY_WARNING
		}
	}
	if err := e.LoadClusters(ctx, slices.Collect(maps.Keys(outcome.Turns))...); err != nil {
		return err
	}
	for _, m := range members {
		if turn, changed := outcome.Turns[m.Name]; changed {
			if err := e.giveTurn(ctx, dist, m, turn); err != nil {
				return err
			}
		}
	}
	if plan.Active(dist.Progress) {
		return nil
	}
	_, steps, err := e.planDistribution(ctx, dist, false)
	if err != nil {
		return err
	}
	return e.take(ctx, steps...)
}

func (e *edit) giveTurn(ctx context.Context, dist *store.Distribution, m plan.Member, turn *storev1.Turn) error {
	if m.Assignment != nil && turn.GetRevision() == m.Assignment.GetTurn().GetRevision() {
		return e.PutAssignment(ctx, m.Assignment.WithTurn(turn), false)
	}
	cluster, err := e.Cluster(ctx, m.Name)
	if err != nil {
		return err
	}
	s, err := e.assign(ctx, dist, cluster.Plan(), m.Assignment, turn, false)
	if err != nil {
		return err
	}
	return e.take(ctx, s)
}
