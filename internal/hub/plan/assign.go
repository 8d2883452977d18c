package plan

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// Cluster is what planning needs of a cluster.
type Cluster struct {
	Name    string
	Labels  map[string]string
	Purging bool
	// TimeZone and Windows are there if a distribution has rollout settings.
	TimeZone string
	Windows  []*towlinev1.Window
	// IgnoreWindows says that a user lets what waits for a window there go out, at this moment.
	IgnoreWindows bool
	// Values, and the digests of Secrets, are there if a distribution substitutes.
	Values  map[string]*towlinev1.Value
	Secrets map[string][]byte
	// SiteFreeze is the freeze that is set in the cluster itself. It is there if a distribution has rollout settings.
	SiteFreeze *towlinev1.SiteFreeze
}

// Distribution is what planning needs of a distribution.
type Distribution struct {
	Name, UID string
	Revision  int64
	Targets   Targets
	// Scope bounds the targets.
	Scope Scope
	// Released is the audience of the last completed revision.
	Released Audience
	// Hold is what the cluster at hand is to have, if it is wanted there.
	Hold *agentv1.Hold
	// Deleting takes the distribution off every cluster, and Orphan leaves its objects there.
	Deleting, Orphan bool
	DependsOn        []string
	Rollout          *towlinev1.RolloutSpec

	// ForTurn sets these, and Revision, for the cluster at hand.
	Turn                         *storev1.Turn
	Withheld, IgnoreWindow, Undo bool
	// Replaced says that the turn is for a revision which a newer one has replaced before it could complete.
	Replaced bool
	// Hastened says that a user has applied the newest revision with leave to ignore the window.
	Hastened bool
	// Pin is the pin that names Revision, if one does.
	Pin *Freeze
}

// Wants reports whether a cluster should have the distribution.
func (d Distribution) Wants(cluster Cluster) bool {
	return !d.Deleting && !cluster.Purging && d.Targets.Match(cluster) && d.Scope.Has(cluster.Labels)
}

// AssignOptions is when and why an assignment is being decided.
type AssignOptions struct {
	Now time.Time
	// Stamp is later than that of any assignment so far.
	Stamp *agentv1.Stamp
	// Overrule says that a user has named the distribution, which ends a Held state.
	Overrule bool
	// Renew says that a set has applied the distribution, which is not [InDoubt].
	Renew bool
	// Hasten says that a user gives leave to ignore the window, at this moment.
	Hasten bool
}

// Assign returns what a cluster's assignment under a distribution's name should be, where current
// is what it is now. Nil stands for none, and the result is current itself if nothing changes.
func Assign(cluster Cluster, dist Distribution, current *Assignment, options AssignOptions) *Assignment {
	userDecided := options.Overrule || cluster.Purging
	if userDecided && current != nil && current.Restored {
		current = current.clone()
		current.Restored = false
	}
	if options.Renew && current.Unheard() && !current.Renewed {
		current = current.clone()
		current.Renewed = true
	}
	switch {
	case current.isHeld() && !userDecided:
		return current
	case dist.Wants(cluster):
		return assignHold(cluster, dist, current, options)
	case current == nil || !current.Offered:
		return nil // No agent has heard of it, so there is nothing to remove.
	default:
		return assignRemove(cluster, dist, current, options)
	}
}

// assignHold is Assign for a cluster that should have the distribution.
func assignHold(cluster Cluster, dist Distribution, current *Assignment, options AssignOptions) *Assignment {
	terms := termsOf(cluster, dist, current, options)
	if needsNewOrder(dist, current, terms) {
		next := newOrder(cluster, dist, current, options)
		next.Order.Action = &agentv1.Assignment_Hold{Hold: dist.Hold}
		next.Order.Terms = terms
		if current.ordersHold(dist.UID) && proto.Equal(current.Order.GetHold(), dist.Hold) {
			next.Order.TakeBack = current.Order.GetTakeBack() // Other content may have objects that are another distribution's.
		}
		next.setRevision(dist)
		next.setState(deliveryWaiting, "", "", options.Now)
		next.explainIfWithheld()
		return next
	}

	unchanged := current.Delivery.GetRevision() == dist.Revision &&
		current.Turn == dist.Turn &&
		slices.Equal(current.DependsOn, dist.DependsOn)
	if unchanged {
		return current
	}
	// The revision has the same content for this cluster as the one before, so its agent need not hear of it.
	next := current.clone()
	if current.revisionApplied() {
		next.Delivery.AppliedRevision = dist.Revision
	}
	next.setRevision(dist)
	return next
}

// needsNewOrder reports whether the agent must be told something new to hold a distribution on some terms.
func needsNewOrder(dist Distribution, current *Assignment, terms *agentv1.Terms) bool {
	if current == nil || current.isHeld() {
		return true
	}
	order := current.Order
	if order.GetUid() != dist.UID || !proto.Equal(order.GetHold(), dist.Hold) {
		return true
	}
	if !slices.Equal(order.GetNamespaces(), dist.Scope.Namespaces()) {
		return true
	}
	if current.notStarted() && !proto.Equal(order.GetTerms(), terms) {
		return true
	}
	// New terms mean nothing to an agent that has started, with one exception. If it was cut off and
	// reverted, a revision with another revertIfCutOff makes it try again.
	return current.Delivery.GetReason() == protocol.ReasonReverted &&
		current.Delivery.GetRevision() != dist.Revision &&
		!proto.Equal(order.GetTerms().GetRevertAfter(), terms.GetRevertAfter())
}

// setRevision records which revision the order stands for, with that revision's turn and dependencies.
func (a *Assignment) setRevision(dist Distribution) {
	a.Delivery.Revision = dist.Revision
	a.Turn = dist.Turn
	a.DependsOn = dist.DependsOn
}

// assignRemove is Assign for a cluster that may have the distribution, and should not.
func assignRemove(cluster Cluster, dist Distribution, current *Assignment, options AssignOptions) *Assignment {
	if remove := current.Order.GetRemove(); remove != nil && !current.isHeld() {
		// A removal stays until the agent confirms it. All that can change is that it leaves the objects running.
		becomesOrphan := dist.Orphan && !remove.GetOrphan() && current.Order.GetUid() == dist.UID
		if !becomesOrphan {
			return current
		}
	}
	next := newOrder(cluster, dist, current, options)
	next.Order.Action = &agentv1.Assignment_Remove{Remove: &agentv1.Remove{Orphan: dist.Orphan}}
	if !dist.Scope.Namespaces().Confined() {
		next.Order.Namespaces = current.Order.GetNamespaces() // The distribution's record may be gone.
	}
	next.setState(deliveryRemoving, "", "", options.Now)
	return next
}

// newOrder returns an assignment with a new stamp and no action yet. It inherits from current whatever
// the agent may still need, since an agent that is offline hears only the last of a series of orders.
func newOrder(cluster Cluster, dist Distribution, current *Assignment, options AssignOptions) *Assignment {
	next := &Assignment{
		Order:    &agentv1.Assignment{Distribution: dist.Name, Uid: dist.UID, Stamp: options.Stamp, Namespaces: dist.Scope.Namespaces()},
		Delivery: &towlinev1.Delivery{Distribution: dist.Name, DistributionUid: dist.UID, Cluster: cluster.Name},
	}
	if current == nil {
		return next
	}
	next.Offered = current.Offered
	next.Restored = current.Restored
	next.Renewed = current.Renewed
	next.DependsOn = current.DependsOn
	next.Had = current.mayHave()
	next.Previous = current.asPrevious()

	next.Order.Supersedes = current.Order.GetSupersedes()
	if current.isHeld() {
		next.Order.Supersedes = current.Held
	}
	next.Order.RecordLost = current.Order.GetRecordLost() && !current.Order.GetRemove().GetOrphan()
	next.Order.ReleaseThrough = current.Order.GetReleaseThrough()
	if current.Order.GetRemove().GetOrphan() {
		next.Order.ReleaseThrough = current.Order.GetStamp()
	}

	next.Delivery.State = current.Delivery.GetState()
	next.Delivery.LastTransitionTime = current.Delivery.GetLastTransitionTime()
	if current.Delivery.GetDistributionUid() == dist.UID && current.Order.GetRemove() == nil {
		next.Delivery.AppliedRevision = current.Delivery.GetAppliedRevision()
		next.Order.HasWritten = !current.isHeld() && current.hasWritten()
	}
	return next
}
