package cli

import (
	"fmt"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

// goal is what is waited for on each cluster.
type goal int

const (
	goalNone goal = iota
	goalApplied
	goalHealthy
	goalDeleted
	// goalGate is goalHealthy, for the clusters that come before the next manual wave.
	goalGate
)

func (g goal) String() string { return [...]string{"", "applied", "healthy", "deleted", "healthy"}[g] }

// wait describes a wait for a distribution's deliveries.
type wait struct {
	goal      goal
	name, uid string
	// revision is the one to wait for, or zero for whichever is the newest.
	revision int64
	// oldest is a revision that is not to be mistaken for one before it, which a rollout may still serve.
	oldest int64
	// removals is, for goalDeleted, how many clusters had the distribution.
	removals int
	// forced says that the name is free already, so no cluster need answer.
	forced  bool
	timeout time.Duration
	// grace is how long failures must last, with nothing else under way, before the wait fails.
	grace time.Duration
	// mayReachNone says that there may be no cluster to wait for.
	mayReachNone bool
	// isBlocked, if set, picks the deliveries that wait for another distribution, which has stopped.
	isBlocked func(*towlinev1.Delivery) bool
	// inSet says that the distribution was applied in a set, which may have changed its clusters too.
	inSet bool
	// afterRollout lets the wait succeed with as many failures as the rollout's settings allow.
	afterRollout bool
	// pastFreezes has the freezes that the change was let past.
	pastFreezes []string
	// outlastsFreezes keeps the wait going while every cluster is frozen.
	outlastsFreezes bool
}

// waitStatus sorts a distribution's deliveries by what they mean for a wait.
type waitStatus struct {
	done, pending, failed, skipped, frozen []*towlinev1.Delivery
	// removed counts the clusters that have confirmed a deletion.
	removed int
	// blocked counts those of pending that wait for another distribution, which has stopped.
	blocked      int
	mayReachNone bool
	forced       bool
	// newer is a revision that has replaced the one waited for, if any has.
	newer int64
}

func (w wait) status(deliveries []*towlinev1.Delivery) waitStatus {
	t := waitStatus{removed: w.removals, mayReachNone: w.mayReachNone, forced: w.forced}
	for _, d := range deliveries {
		if d.GetDistributionUid() != w.uid && d.GetState() != towlinev1.DeliveryState_DELIVERY_STATE_HELD {
			continue // An earlier distribution of this name.
		}
		t.removed = max(t.removed-1, 0)
		if w.revision != 0 && d.GetRevision() > w.revision {
			t.newer = d.GetRevision()
		}
		switch {
		case w.isFrozen(d):
			t.frozen = append(t.frozen, d)
		case isOutOfReach(d):
			t.skipped = append(t.skipped, d)
		case w.isBlocked != nil && w.isBlocked(d):
			t.pending = append(t.pending, d)
			t.blocked++
		case w.isOutdated(d):
			t.pending = append(t.pending, d)
		case w.goal.isReached(d):
			t.done = append(t.done, d)
		case needsAttention(d):
			t.failed = append(t.failed, d)
		default:
			t.pending = append(t.pending, d)
		}
	}
	return t
}

// isOutOfReach reports whether a delivery's cluster is not active, or is offline and not expected back at once.
func isOutOfReach(d *towlinev1.Delivery) bool {
	return d.GetClusterMode() != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE || d.GetOffline() && !d.GetReconnecting()
}

// isOutdated reports whether a delivery's state is only the last known, or is about an earlier revision.
func (w wait) isOutdated(d *towlinev1.Delivery) bool {
	return d.GetStale() || d.GetRevision() != 0 && d.GetRevision() < max(w.revision, w.oldest)
}

func (g goal) isReached(d *towlinev1.Delivery) bool {
	switch g {
	case goalApplied:
		allApplied := d.GetObjects().GetApplied() == d.GetObjects().GetTotal()
		return d.GetRevision() != 0 && d.GetAppliedRevision() == d.GetRevision() && allApplied
	case goalHealthy, goalGate:
		return d.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY
	default:
		return false // A deletion is done when the delivery has gone.
	}
}

func needsAttention(d *towlinev1.Delivery) bool {
	state := d.GetState()
	deleteHookFailed := state == towlinev1.DeliveryState_DELIVERY_STATE_REMOVING && d.GetObjects().GetFailed() > 0
	return deleteHookFailed ||
		state == towlinev1.DeliveryState_DELIVERY_STATE_FAILED ||
		state == towlinev1.DeliveryState_DELIVERY_STATE_HELD ||
		state == towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED
}

func (t waitStatus) reached() int { return len(t.done) + t.removed }

// succeeded reports whether every cluster that can answer has reached the goal, and at least one has.
func (t waitStatus) succeeded() bool {
	return len(t.pending) == 0 && len(t.failed) == 0 && (t.reached() > 0 || t.forced || t.mayReachNone && len(t.frozen) == 0)
}

// failing reports whether some cluster has failed, and no other is still at work.
func (t waitStatus) failing() bool { return len(t.pending) == t.blocked && len(t.failed) > 0 }

// onlyBlocked reports whether all that is left waits for another distribution, which has stopped.
func (t waitStatus) onlyBlocked() bool {
	return t.blocked > 0 && len(t.pending) == t.blocked && len(t.failed) == 0
}

// leftOut has the clusters that a wait has not waited for. Those that are skipped are offline, or not active.
type leftOut struct{ frozen, skipped []string }

func (t waitStatus) leftOut() leftOut {
	return leftOut{frozen: clustersOf(t.frozen), skipped: clustersOf(t.skipped)}
}

func clustersOf(deliveries []*towlinev1.Delivery) (names []string) {
	for _, d := range deliveries {
		names = append(names, d.GetCluster())
	}
	return names
}

// skippedNames names the clusters that were skipped, each with the reason.
func (t waitStatus) skippedNames() string {
	var names []string
	for _, d := range t.skipped {
		why := "offline"
		if d.GetClusterMode() != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE {
			why = text.Word(d.GetClusterMode())
		}
		names = append(names, d.GetCluster()+" ("+why+")")
	}
	return text.List(names)
}

// obstacle says why the wait has not succeeded.
func (t waitStatus) obstacle() string {
	for _, group := range [][]*towlinev1.Delivery{t.failed, t.pending} {
		if len(group) == 0 {
			continue
		}
		first := group[0]
		what := fmt.Sprintf("%s is %s", first.GetCluster(), display.DeliveryState(first))
		if message := display.DeliveryMessage(first); message != "" {
			what += ": " + message
		} else if first.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY {
			what += " at revision " + number(first.GetRevision())
		}
		if others := len(t.failed) + len(t.pending) - 1; others > 0 {
			what += fmt.Sprintf(" (and %s)", text.Count(others, "other cluster"))
		}
		return what
	}
	if len(t.frozen) > 0 {
		what := "freezes keep the change from every connected, active target: " + frozenNames(t.frozen)
		return what + wordIf(len(t.skipped) > 0, "; skipped "+t.skippedNames())
	}
	if len(t.skipped) > 0 {
		return "no target is connected and active: " + t.skippedNames()
	}
	return "no cluster is a target"
}
