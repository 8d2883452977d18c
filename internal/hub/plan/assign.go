// Package plan decides what each cluster should hold, and what an agent's report means. It does no
// I/O and reads no clock, and it never changes a value that it is given.
package plan

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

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
	// TimeZone is there if a distribution has a window.
	TimeZone string
	// Values, and the digests of Secrets, are there if a distribution substitutes.
	Values  map[string]*towlinev1.Value
	Secrets map[string][]byte
}

// Distribution is what planning needs of a distribution.
type Distribution struct {
	Name, UID string
	Revision  int64
	Targets   Targets
	// Scope bounds the targets.
	Scope Scope
	// Hold is what the cluster at hand is to have, if it is wanted there.
	Hold *agentv1.Hold
	// Deleting takes the distribution off every cluster, and Orphan leaves its objects there.
	Deleting, Orphan bool
	DependsOn        []string
	Rollout          *towlinev1.RolloutSpec

	// Staged sets these, and Revision, for the cluster at hand.
	Turn                         *storev1.Turn
	Withheld, IgnoreWindow, Undo bool
}

// Wants reports whether a cluster should have the distribution.
func (d Distribution) Wants(cluster Cluster) bool {
	return !d.Deleting && !cluster.Purging && d.Targets.Match(cluster) && d.Scope.Has(cluster.Labels)
}

// Assignment is the hub's record of one distribution name on one cluster.
type Assignment struct {
	// Order is what the agent is told. It is nil where the agent holds something unasked.
	Order *agentv1.Assignment
	// Offered says that the agent may have heard of this name, and so must confirm its removal.
	Offered bool
	// Held is the agent's stamp that keeps Order from being sent, if one does.
	Held *agentv1.Stamp
	// Restored says that Order comes from a backup, and the agent has not been seen to agree with it.
	// Users may have changed their minds since, so any difference is Held.
	Restored bool
	// Delivery is the state that users see, without the fields that come from the cluster.
	Delivery *towlinev1.Delivery
	// Turn is its part in a rollout, if it has one.
	Turn *storev1.Turn
	// DependsOn stays through a removal, which those distributions must outlast.
	DependsOn []string
}

// GetTurn returns Turn, or nil if there is no assignment.
func (a *Assignment) GetTurn() *storev1.Turn {
	if a == nil {
		return nil
	}
	return a.Turn
}

func (a *Assignment) delivery() *towlinev1.Delivery {
	if a == nil {
		return nil
	}
	return a.Delivery
}

// waiting reports whether the agent has yet to take the hold.
func (a *Assignment) waiting() bool {
	return a.delivery().GetState() == towlinev1.DeliveryState_DELIVERY_STATE_WAITING
}

// unknown reports whether the cluster has something under the name that this hub did not give it.
func (a *Assignment) unknown() bool {
	return a != nil && a.Held != nil || a.waiting() && a.Order.GetSupersedes() != nil && a.Delivery.GetAppliedRevision() == 0
}

// WithTurn returns the assignment with another turn for the same revision.
func (a *Assignment) WithTurn(turn *storev1.Turn) *Assignment {
	next := *a
	next.Turn = turn
	return &next
}

func (a *Assignment) withheld() bool { return a.waiting() && a.Order.GetTerms().GetWithheld() }

// Present reports whether the cluster has the distribution, or is meant to.
func (a *Assignment) Present() bool {
	return a != nil && (a.Held != nil || a.Order.GetHold() != nil)
}

// Synced reports whether the cluster has applied what it was assigned.
func (a *Assignment) Synced() bool {
	d := a.Delivery
	return a.Held == nil && d.GetRevision() != 0 && d.GetAppliedRevision() == d.GetRevision() &&
		d.GetState() != towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED && d.GetObjects().GetApplied() == d.GetObjects().GetTotal()
}

// Occasion is when and why an assignment is being decided.
type Occasion struct {
	Now time.Time
	// Stamp is later than that of any assignment so far.
	Stamp *agentv1.Stamp
	// Overrule says that a user has named the distribution, which ends a Held state.
	Overrule bool
}

// Assign returns what a cluster's assignment under a distribution's name should be, where current
// is what it is now. Nil stands for none, and the result is current itself if nothing changes.
func Assign(cluster Cluster, dist Distribution, current *Assignment, occasion Occasion) *Assignment {
	if current != nil && current.Restored && (occasion.Overrule || cluster.Purging) {
		current = current.clone()
		current.Restored = false
	}
	held := current != nil && current.Held != nil
	switch {
	case held && !occasion.Overrule && !cluster.Purging:
		return current
	case dist.Wants(cluster):
		return assignHold(cluster, dist, current, occasion)
	case current == nil || !current.Offered:
		return nil
	case !held && current.Order.GetRemove() != nil:
		// A removal stands until it is confirmed. It can only become gentler.
		if !dist.Orphan || current.Order.GetUid() != dist.UID || current.Order.GetRemove().GetOrphan() {
			return current
		}
	}
	next := successor(cluster, dist, current, occasion)
	next.Order.Action = &agentv1.Assignment_Remove{Remove: &agentv1.Remove{Orphan: dist.Orphan}}
	setState(next.Delivery, towlinev1.DeliveryState_DELIVERY_STATE_REMOVING, "", "", occasion.Now)
	return next
}

func assignHold(cluster Cluster, dist Distribution, current *Assignment, occasion Occasion) *Assignment {
	terms := termsOf(cluster, dist, current)
	// Terms are nothing to an agent that has taken the hold, unless it went back, and is now given more time.
	retry := current.delivery().GetReason() == protocol.ReasonReverted && current.Delivery.GetRevision() != dist.Revision &&
		!proto.Equal(current.Order.GetTerms().GetRevertAfter(), terms.GetRevertAfter())
	if current == nil || current.Held != nil || current.Order.GetUid() != dist.UID || !proto.Equal(current.Order.GetHold(), dist.Hold) ||
		retry || current.waiting() && !proto.Equal(current.Order.GetTerms(), terms) {
		next := successor(cluster, dist, current, occasion)
		next.Order.Action, next.Order.Terms = &agentv1.Assignment_Hold{Hold: dist.Hold}, terms
		next.Delivery.Revision, next.Turn, next.DependsOn = dist.Revision, dist.Turn, dist.DependsOn
		setState(next.Delivery, towlinev1.DeliveryState_DELIVERY_STATE_WAITING, "", "", occasion.Now)
		if dist.Withheld {
			next.Delivery.Reason, next.Delivery.Message = protocol.ReasonWave, protocol.MessageWave
		}
		return next
	}
	if current.Delivery.GetRevision() == dist.Revision && current.Turn == dist.Turn && slices.Equal(current.DependsOn, dist.DependsOn) {
		return current
	}
	// The revision is the same for this cluster as the one before, so its agent need not hear of it.
	next := current.clone()
	if next.Delivery.GetAppliedRevision() == next.Delivery.GetRevision() {
		next.Delivery.AppliedRevision = dist.Revision
	}
	next.Delivery.Revision, next.Turn, next.DependsOn = dist.Revision, dist.Turn, dist.DependsOn
	return next
}

// successor returns a newly stamped assignment with no action yet. It inherits whatever the agent
// may still need, since an agent that is away hears only the last of a series.
func successor(cluster Cluster, dist Distribution, current *Assignment, occasion Occasion) *Assignment {
	next := &Assignment{
		Order:    &agentv1.Assignment{Distribution: dist.Name, Uid: dist.UID, Stamp: occasion.Stamp},
		Delivery: &towlinev1.Delivery{Distribution: dist.Name, DistributionUid: dist.UID, Cluster: cluster.Name},
	}
	if current == nil {
		return next
	}
	next.Offered, next.Restored, next.DependsOn = current.Offered, current.Restored, current.DependsOn
	next.Order.Supersedes = current.Order.GetSupersedes()
	if current.Held != nil {
		next.Order.Supersedes = current.Held
	}
	next.Order.ReleaseThrough = current.Order.GetReleaseThrough()
	if current.Order.GetRemove().GetOrphan() {
		next.Order.ReleaseThrough = current.Order.GetStamp()
	}
	next.Delivery.State, next.Delivery.LastTransitionTime = current.Delivery.GetState(), current.Delivery.GetLastTransitionTime()
	if current.Delivery.GetDistributionUid() == dist.UID && current.Order.GetRemove() == nil {
		next.Delivery.AppliedRevision = current.Delivery.GetAppliedRevision()
	}
	return next
}

func (a *Assignment) clone() *Assignment {
	next := *a
	next.Delivery = proto.CloneOf(a.Delivery)
	return &next
}

func setState(delivery *towlinev1.Delivery, state towlinev1.DeliveryState, reason, message string, now time.Time) {
	if delivery.GetState() != state {
		delivery.State, delivery.LastTransitionTime = state, timestamppb.New(now)
	}
	delivery.Reason, delivery.Message = reason, message
}
