package web

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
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
		case s.GetFailed() > 0:
			return 0
		case unsettled(s) > 0:
			return 1
		}
		return 2
	}
	return slices.SortedStableFunc(slices.Values(distributions), func(a, b *towlinev1.Distribution) int { return rank(a) - rank(b) })
}

// listed is a distribution with its rollout, which is nil while it is being deleted.
type listed struct {
	*towlinev1.Distribution
	Rollout *towlinev1.Rollout
}

func (d *Dashboard) withRollout(ctx context.Context, dist *towlinev1.Distribution) (listed, error) {
	rollout, err := d.rollouts.GetRollout(ctx, &towlinev1.GetRolloutRequest{Distribution: dist.GetName()})
	if status.Code(err) == codes.NotFound {
		err = nil
	}
	return listed{dist, rollout}, err
}

func (l listed) in(states ...towlinev1.RolloutState) bool {
	return slices.Contains(states, l.Rollout.GetState())
}

// rank puts those first that have failed somewhere, or whose rollout is not complete.
func (l listed) rank() int {
	if l.GetStatus().GetFailed() > 0 || !l.in(towlinev1.RolloutState_ROLLOUT_STATE_COMPLETE) {
		return 0
	}
	return 1
}

func (d *Dashboard) distributionsPage(ctx context.Context, _ visit) (*page, error) {
	distributions, err := d.listDistributions(ctx)
	rows := make([]listed, len(distributions))
	for i, dist := range byUrgency(distributions) {
		if err == nil {
			rows[i], err = d.withRollout(ctx, dist)
		}
	}
	slices.SortStableFunc(rows, func(a, b listed) int { return a.rank() - b.rank() })
	return &page{Title: "Distributions", Section: "distributions", layout: "distributions", parts: []string{"head", "list"}, data: rows}, err
}

type distributionView struct {
	address
	listed
	Editor     bool
	Causes     []*cause
	MoreCauses int
	Deliveries []*towlinev1.Delivery
	Pager      pager
	Revisions  []*towlinev1.Revision
	Events     []*towlinev1.Event
}

func (d *Dashboard) distributionPage(ctx context.Context, v visit) (*page, error) {
	name := v.PathValue("distribution")
	dist, err := d.distributions.GetDistribution(ctx, &towlinev1.GetDistributionRequest{Name: name})
	if err != nil {
		return nil, err
	}
	l, rolloutErr := d.withRollout(ctx, dist)
	causes, causesErr := groupByCause(d.unsettledDeliveries(ctx, dist))
	deliveries, next, deliveriesErr := d.deliveriesIn(ctx, name, v.get("state"), v.get("page"))
	revisions, revisionsErr := d.distributions.ListRevisions(ctx, &towlinev1.ListRevisionsRequest{Distribution: name, PageSize: maxRevisions})
	events, eventsErr := d.events.ListEvents(ctx, &towlinev1.ListEventsRequest{Distribution: name, PageSize: recentEvents})
	at := address{v.URL}
	return &page{
		Title: name, Section: "distributions", layout: "distribution", parts: []string{"head", "rollout", "causes", "revisions", "spec", "deliveries", "events"},
		data: distributionView{
			address: at, listed: l, Editor: v.user.GetRole() >= towlinev1.Role_ROLE_EDITOR, Causes: causes[:min(len(causes), maxCauses)], MoreCauses: max(len(causes)-maxCauses, 0),
			Deliveries: deliveries, Pager: at.pager(next), Revisions: revisions.GetRevisions(), Events: events.GetEvents(),
		},
	}, cmp.Or(rolloutErr, causesErr, deliveriesErr, revisionsErr, eventsErr)
}

// deliveriesIn returns a page of the deliveries that a distribution's status counts under a word, or of all.
func (d *Dashboard) deliveriesIn(ctx context.Context, name, word, token string) ([]*towlinev1.Delivery, string, error) {
	req := &towlinev1.ListDeliveriesRequest{Distribution: name, PageSize: pageRows}
	if state, isState := towlinev1.DeliveryState_value["DELIVERY_STATE_"+strings.ToUpper(word)]; isState {
		req.States = []towlinev1.DeliveryState{towlinev1.DeliveryState(state)}
	} else if word != "" {
		req.PageSize = 2 * siftedPageSize
	}
	return sift(token, func(token string) ([]*towlinev1.Delivery, string, error) {
		req.PageToken = token
		resp, err := d.distributions.ListDeliveries(ctx, req)
		return resp.GetDeliveries(), resp.GetNextPageToken(), err
	}, func(delivery *towlinev1.Delivery) bool {
		switch {
		case word == "":
			return true
		case delivery.GetOffline():
			return word == "offline"
		case delivery.GetStale():
			return word == "not ready"
		}
		return word == text.Word(delivery.GetState())
	})
}

// Verbs returns what can be done to the rollout as it is, but for undoing it.
func (view distributionView) Verbs() (verbs []string) {
	switch reason := view.Rollout.GetReason(); {
	case view.in(towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING) && (reason == protocol.ReasonPromotion || reason == protocol.ReasonOffline):
		return []string{"promote", "pause"}
	case view.in(towlinev1.RolloutState_ROLLOUT_STATE_PROGRESSING):
		return []string{"pause"}
	case view.in(towlinev1.RolloutState_ROLLOUT_STATE_PAUSED, towlinev1.RolloutState_ROLLOUT_STATE_FAILED,
		towlinev1.RolloutState_ROLLOUT_STATE_ROLLED_BACK, towlinev1.RolloutState_ROLLOUT_STATE_ROLLBACK_FAILED):
		return []string{"resume"}
	}
	return nil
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
		state          towlinev1.DeliveryState
		reason, object string
	}
	byKey := map[key]*cause{}
	for d, err := range deliveries {
		if err != nil {
			return nil, err
		} else if !troubled(d) {
			continue
		}
		k := key{d.GetState(), d.GetReason(), d.GetMessage()}
		if problems := d.GetProblems(); len(problems) > 0 {
			k.object = display.Object(problems[0])
		}
		if byKey[k] == nil {
			byKey[k] = &cause{Example: d}
			causes = append(causes, byKey[k])
		}
		c := byKey[k]
		if c.N++; len(c.Clusters) < namesPerCause {
			c.Clusters = append(c.Clusters, d.GetCluster())
		}
	}
	slices.SortStableFunc(causes, func(a, b *cause) int { return cmp.Or(rankOf(a.Example)-rankOf(b.Example), b.N-a.N) })
	return causes, nil
}

// steer does nothing unless the revision that the visitor saw is still the newest.
func (d *Dashboard) steer(ctx context.Context, _ http.ResponseWriter, v visit) error {
	name := v.PathValue("distribution")
	revision, revisionErr := v.number("revision")
	to, toErr := v.number("to")
	err := cmp.Or(revisionErr, toErr)
	if err != nil {
		return err
	}
	switch v.PathValue("verb") {
	case "pause":
		_, err = d.rollouts.PauseRollout(ctx, &towlinev1.PauseRolloutRequest{Distribution: name, Revision: revision})
	case "resume":
		_, err = d.rollouts.ResumeRollout(ctx, &towlinev1.ResumeRolloutRequest{Distribution: name, Revision: revision})
	case "promote":
		_, err = d.rollouts.PromoteRollout(ctx, &towlinev1.PromoteRolloutRequest{Distribution: name, Revision: revision, Wave: v.get("wave"), Reason: v.get("reason")})
	case "undo":
		_, err = d.rollouts.UndoRollout(ctx, &towlinev1.UndoRolloutRequest{Distribution: name, Revision: revision, ToRevision: to})
	default:
		err = status.Error(codes.NotFound, "a rollout can be paused, resumed, promoted or undone")
	}
	return err
}
