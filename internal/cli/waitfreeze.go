package cli

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

// A frozen cluster neither passes nor fails a wait. The wait leaves it out, and warns of it.
// If freezes leave the wait nothing to succeed on, it ends at once with outcomeFrozen.

func isFreezeReason(reason string) bool {
	return reason == protocol.ReasonFreeze || reason == protocol.ReasonPinned || reason == protocol.ReasonSiteFreeze
}

// isFrozen reports whether a freeze keeps a delivery from what is waited for.
func (w wait) isFrozen(d *towlinev1.Delivery) bool {
	switch {
	case w.goal.isReached(d) && d.GetRevision() >= max(w.revision, w.oldest):
		return false // As under a pin to this very revision.
	case len(d.GetFreezes()) == 0:
		return d.GetReason() == protocol.ReasonSiteFreeze
	}
	// One that names only freezes which the change was let past is from before the change.
	return slices.ContainsFunc(d.GetFreezes(), func(name string) bool { return !slices.Contains(w.pastFreezes, name) })
}

// onlyFrozen reports whether freezes keep the change from every cluster that can answer.
func (t waitStatus) onlyFrozen() bool {
	return len(t.frozen) > 0 && t.reached()+len(t.pending)+len(t.failed) == 0
}

// frozenNames names clusters, each with what it waits for, as in "shop-1 (the freeze stocktake)".
func frozenNames(deliveries []*towlinev1.Delivery) string {
	var names []string
	for _, d := range deliveries {
		why := "a freeze on site"
		if len(d.GetFreezes()) > 0 {
			why = display.FreezeNames(d.GetFreezes())
		}
		names = append(names, d.GetCluster()+" ("+why+")")
	}
	return text.List(names)
}

func (w wait) frozenError(what string) error {
	const format = "%s; the change is stored, and goes on after the freeze; see `towline describe distribution %s`"
	return outcomeFrozen.errorf(format, what, w.name)
}

// warnOfFrozen does not repeat what an earlier part of the same wait has said.
func (a *app) warnOfFrozen(name string, frozen []*towlinev1.Delivery) {
	if len(frozen) > 0 && !slices.Equal(clustersOf(frozen), a.report.leftOut.frozen) {
		a.warn(fmt.Sprintf("the change of %s has not reached %s: %s", name, text.Count(len(frozen), "frozen cluster"), frozenNames(frozen)))
	}
}

// hasFrozen reports whether a wave leaves out any cluster because of a freeze.
func hasFrozen(wave *towlinev1.WaveStatus) bool {
	return slices.ContainsFunc(wave.GetSkipped(), func(s *towlinev1.SkippedClusters) bool { return isFreezeReason(s.GetReason()) })
}

// standsAtFrozenWave reports whether a rollout cannot go on, because every cluster of its wave is frozen.
func standsAtFrozenWave(r *towlinev1.Rollout) bool {
	return r.GetState() == towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING && r.GetReason() == protocol.ReasonFreeze
}

// reportLeftOut warns of the frozen clusters that a rollout has not reached. The report gets those, and the skipped ones.
func (a *app) reportLeftOut(ctx context.Context, r *towlinev1.Rollout) {
	_, _, skipped := waveTotals(r)
	mayHaveFrozen := len(r.GetWaves()) == 0 || slices.ContainsFunc(r.GetWaves(), hasFrozen)
	needsSkipped := skipped > 0 && a.report.wanted()
	if !mayHaveFrozen && !needsSkipped {
		return
	}
	req := &towlinev1.ListDeliveriesRequest{Distribution: r.GetDistribution(), PageSize: largePage}
	deliveries, err := seq.Collect(a.hub.ListDeliveries(ctx, req), 0)
	if err != nil {
		a.warn("cannot tell whether a cluster is frozen: " + status.Convert(err).Message())
		return
	}
	w := wait{goal: goalHealthy, uid: r.GetDistributionUid(), revision: r.GetRevision()}
	t := w.status(deliveries)
	a.warnOfFrozen(r.GetDistribution(), t.frozen)
	a.report.leftOut = t.leftOut()
}
