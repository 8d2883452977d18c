package web

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

const (
	// maxCauses is how many causes are shown, and namesPerCause how many clusters of each.
	maxCauses, namesPerCause = 10, 12
	// maxRevisions is how many of the newest are shown.
	maxRevisions = 50
)

// byUrgency returns distributions with those first that have failed, and then those at work.
func byUrgency(distributions []*towlinev1.Distribution) []*towlinev1.Distribution {
	rank := func(d *towlinev1.Distribution) int {
		switch s := d.GetStatus(); {
		case anyFailed(s):
			return 0
		case unsettled(s) > 0:
			return 1
		}
		return 2
	}
	return slices.SortedStableFunc(slices.Values(distributions), func(a, b *towlinev1.Distribution) int { return rank(a) - rank(b) })
}

// withRollout is a distribution with its rollout, which is nil while it is being deleted, or if it was not read.
type withRollout struct {
	*towlinev1.Distribution
	Rollout *towlinev1.Rollout
}

func (d *Dashboard) addRollout(ctx context.Context, dist *towlinev1.Distribution) (withRollout, error) {
	rollout, err := d.rollout(ctx, dist.GetName())
	if status.Code(err) == codes.NotFound {
		err = nil
	}
	return withRollout{dist, rollout}, err
}

func (l withRollout) in(states ...towlinev1.RolloutState) bool {
	return slices.Contains(states, l.Rollout.GetState())
}

// rank puts those first that wait for a person, then those that have failed somewhere, and then those under way.
func (l withRollout) rank() int {
	switch {
	case gateOf(l.Rollout) != nil || l.in(towlinev1.RolloutState_ROLLOUT_STATE_PAUSED, towlinev1.RolloutState_ROLLOUT_STATE_FAILED):
		return 0
	case anyFailed(l.GetStatus()):
		return 1
	case l.GetStatus().GetRevisionState() != towlinev1.RevisionState_REVISION_STATE_HEALTHY:
		return 2
	}
	return 3
}

// Attention returns why a rollout stands still, if no count of failed clusters says so.
func (l withRollout) Attention() *badge {
	switch {
	case anyFailed(l.GetStatus()):
		return nil
	case gateOf(l.Rollout) != nil:
		return &badge{"at a gate", toneAsking}
	case l.Rollout == nil || l.in(towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING, towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE):
		return nil
	}
	b := revisionBadge(l.GetStatus().GetRevisionState(), l.Rollout.GetState())
	return &b
}

// rankedDistributions returns all distributions in order of rank. It reads the rollouts only of those that are not healthy.
func (d *Dashboard) rankedDistributions(ctx context.Context) ([]withRollout, error) {
	distributions, err := d.listDistributions(ctx)
	if err != nil {
		return nil, err
	}
	rows := make([]withRollout, len(distributions))
	for i, dist := range byUrgency(distributions) {
		rows[i].Distribution = dist
		if dist.GetStatus().GetRevisionState() == towlinev1.RevisionState_REVISION_STATE_HEALTHY {
			continue
		}
		if rows[i], err = d.addRollout(ctx, dist); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(rows, func(a, b withRollout) int { return a.rank() - b.rank() })
	return rows, nil
}

func (d *Dashboard) distributionsPage(ctx context.Context, _ request) (*page, error) {
	rows, err := d.rankedDistributions(ctx)
	if err != nil {
		return nil, err
	}
	return &page{
		Title: "Distributions", Section: "distributions", layout: "distributions",
		parts: []string{"head", "list"},
		data:  rows,
	}, nil
}

type distributionView struct {
	address
	withRollout
	Editor bool
	// State is the one that Deliveries are filtered by, in words.
	State      string
	Causes     []*cause
	MoreCauses int
	Deliveries []*towlinev1.Delivery
	Pager      pager
	Revisions  []*towlinev1.Revision
	Events     []*towlinev1.Event
	Freezes    freezeList
	// ClaimedBy is its sync, or nil.
	ClaimedBy *towlinev1.Sync
}

func (d *Dashboard) distributionPage(ctx context.Context, req request) (*page, error) {
	name := req.PathValue("distribution")
	dist, err := d.distributions.GetDistribution(ctx, &towlinev1.GetDistributionRequest{Name: name})
	if status.Code(err) == codes.NotFound && access.SeesEveryDelivery(req.user) {
		return d.deliveriesPage(ctx, req, err)
	}
	if err != nil {
		return nil, err
	}
	view := distributionView{address: address{req.URL}, Editor: protocol.HasRole(req.user, towlinev1.Role_ROLE_EDITOR)}
	if view.withRollout, err = d.addRollout(ctx, dist); err != nil {
		return nil, err
	}
	if view.ClaimedBy, err = d.syncOf(ctx, dist); err != nil {
		return nil, err
	}
	if view.Freezes, err = d.freezesOf(ctx, req, name); err != nil {
		return nil, err
	}

	causes, err := groupByCause(d.unsettledDeliveries(ctx, dist))
	if err != nil {
		return nil, err
	}
	view.Causes = causes[:min(len(causes), maxCauses)]
	view.MoreCauses = len(causes) - len(view.Causes)

	summary, err := parseSummary(req.get("state"))
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	list := &towlinev1.ListDeliveriesRequest{Distribution: name, PageSize: pageRows, PageToken: req.get("page")}
	if summary != towlinev1.DeliverySummary_DELIVERY_SUMMARY_UNSPECIFIED {
		view.State = text.Words(summary)
		list.Summaries = []towlinev1.DeliverySummary{summary}
	}
	deliveries, err := d.distributions.ListDeliveries(ctx, list)
	if err != nil {
		return nil, err
	}
	view.Deliveries = deliveries.GetDeliveries()
	view.Pager = view.pager(deliveries.GetNextPageToken())

	revisions, err := d.distributions.ListRevisions(ctx, &towlinev1.ListRevisionsRequest{Distribution: name, PageSize: maxRevisions})
	if err != nil {
		return nil, err
	}
	view.Revisions = revisions.GetRevisions()

	events, err := d.events.ListEvents(ctx, &towlinev1.ListEventsRequest{Distribution: name, PageSize: recentEvents})
	if err != nil {
		return nil, err
	}
	view.Events = events.GetEvents()
	return &page{
		Title: name, Section: "distributions", layout: "distribution",
		parts: []string{"head", "rollout", "freezes", "causes", "revisions", "spec", "deliveries", "events"},
		data:  view,
	}, nil
}

// Pausable reports whether the rollout is going on.
func (view distributionView) Pausable() bool {
	return view.in(towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING)
}

// Halted reports whether the rollout has stopped where it was, and can go on from there.
func (view distributionView) Halted() bool {
	return view.in(towlinev1.RolloutState_ROLLOUT_STATE_PAUSED, towlinev1.RolloutState_ROLLOUT_STATE_FAILED)
}

// Current reports whether a wave is the one that an unfinished rollout has reached.
func (view distributionView) Current(wave int) bool {
	return wave == int(view.Rollout.GetCurrentWave()) && !view.in(towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE)
}

// Before returns the number of the revision that is listed after one, or zero.
func (view distributionView) Before(i int) int64 {
	if i+1 == len(view.Revisions) {
		return 0
	}
	return view.Revisions[i+1].GetNumber()
}

// cause is the deliveries that are stuck for one reason, on one object.
type cause struct {
	// Example is the first of them. Their messages may differ, as in a pod's name.
	Example  *towlinev1.Delivery
	Clusters []string
	N        int
}

// More counts the clusters that are not named.
func (c *cause) More() int { return c.N - len(c.Clusters) }

// groupByCause returns the worst first, and then the commonest.
func groupByCause(deliveries iter.Seq2[*towlinev1.Delivery, error]) (causes []*cause, _ error) {
	type key struct {
		summary        towlinev1.DeliverySummary
		reason, object string
	}
	byKey := map[key]*cause{}
	for d, err := range deliveries {
		if err != nil {
			return nil, err
		}
		if !troubled(d) {
			continue
		}
		k := key{d.GetSummary(), d.GetReason(), d.GetMessage()}
		if problems := d.GetProblems(); len(problems) > 0 {
			k.object = display.Object(problems[0])
		}
		if byKey[k] == nil {
			byKey[k] = &cause{Example: d}
			causes = append(causes, byKey[k])
		}
		c := byKey[k]
		c.N++
		if len(c.Clusters) < namesPerCause {
			c.Clusters = append(c.Clusters, d.GetCluster())
		}
	}
	slices.SortStableFunc(causes, func(a, b *cause) int { return cmp.Or(rankOf(a.Example)-rankOf(b.Example), b.N-a.N) })
	return causes, nil
}
