package clusters

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/agents"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/text"
)

// setSiteFreeze stores the freeze that an agent reports of its cluster, or nil for none.
func (s *Service) setSiteFreeze(ctx context.Context, tx *txn.Tx, cluster *store.Cluster, reported *towlinev1.SiteFreeze) error {
	freeze := cleanSiteFreeze(reported)
	if proto.Equal(freeze, cluster.GetStatus().GetSiteFreeze()) {
		return nil
	}
	cluster.Status.SiteFreeze = freeze
	recordSiteFreeze(tx, about(cluster.GetName()), freeze)
	return s.SaveAndReplan(ctx, tx, cluster)
}

func recordSiteFreeze(tx *txn.Tx, subject store.Pair, freeze *towlinev1.SiteFreeze) {
	reason := ""
	if freeze.GetReason() != "" {
		reason = ": " + freeze.GetReason()
	}
	switch {
	case freeze == nil:
		tx.Event(subject, "SiteFreezeEnded", "the freeze on site has ended")
	case freeze.GetProblem() != "":
		tx.Warn(subject, "SiteFreezeStarted", "frozen on site with no end (%s)%s", freeze.GetProblem(), reason)
	default:
		tx.Event(subject, "SiteFreezeStarted", "frozen on site until %s%s", freeze.GetEndTime().AsTime().Format(time.RFC3339), reason)
	}
}

// dropEndedSiteFreeze goes by the hub's clock for an agent that cannot report the end. Any other goes by its own, which may differ.
func dropEndedSiteFreeze(status *towlinev1.ClusterStatus, now time.Time) {
	end := status.GetSiteFreeze().GetEndTime()
	if status.GetStale() && end != nil && !end.AsTime().After(now) {
		status.SiteFreeze = nil
	}
}

// cleanSiteFreeze bounds an agent's word. The result has either a valid end or a problem.
func cleanSiteFreeze(reported *towlinev1.SiteFreeze) *towlinev1.SiteFreeze {
	if reported == nil {
		return nil
	}
	freeze := &towlinev1.SiteFreeze{Reason: agents.ClipField(text.Printable(agents.ClipField(reported.GetReason())))}
	switch {
	case reported.GetProblem() != "":
		freeze.Problem = agents.ClipMessage(text.Printable(agents.ClipMessage(reported.GetProblem())))
	case reported.GetEndTime().IsValid():
		freeze.EndTime = reported.GetEndTime()
	default:
		freeze.Problem = "the agent has reported no valid end"
	}
	return freeze
}
