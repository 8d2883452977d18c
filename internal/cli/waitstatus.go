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
)

func (g goal) String() string { return [...]string{"", "applied", "healthy", "deleted"}[g] }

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
	// patience is how long failures must stand, with nothing else under way, before the wait fails.
	patience time.Duration
}

// tally sorts a distribution's deliveries by what they mean for a wait.
type tally struct {
	done, pending, failed, passedOver []*towlinev1.Delivery
	// removed counts the clusters that have confirmed a deletion.
	removed int
	forced  bool
	// newer is a revision that has replaced the one waited for, if any has.
	newer int64
}

func (w wait) tally(deliveries []*towlinev1.Delivery) tally {
	t := tally{removed: w.removals, forced: w.forced}
	for _, d := range deliveries {
		state := d.GetState()
		if d.GetDistributionUid() != w.uid && state != towlinev1.DeliveryState_DELIVERY_STATE_HELD {
			continue // An earlier distribution of this name.
		}
		if t.removed = max(t.removed-1, 0); w.revision != 0 && d.GetRevision() > w.revision {
			t.newer = d.GetRevision()
		}
		applied := d.GetRevision() != 0 && d.GetAppliedRevision() == d.GetRevision() && d.GetObjects().GetApplied() == d.GetObjects().GetTotal()
		switch {
		case d.GetClusterMode() != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE, d.GetOffline() && !d.GetReconnecting():
			t.passedOver = append(t.passedOver, d)
		case d.GetStale(), d.GetRevision() < max(w.revision, w.oldest) && d.GetRevision() != 0:
			t.pending = append(t.pending, d)
		case w.goal == goalApplied && applied, w.goal == goalHealthy && state == towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY:
			t.done = append(t.done, d)
		case state == towlinev1.DeliveryState_DELIVERY_STATE_FAILED, state == towlinev1.DeliveryState_DELIVERY_STATE_HELD, state == towlinev1.DeliveryState_DELIVERY_STATE_DRIFTED:
			t.failed = append(t.failed, d)
		default:
			t.pending = append(t.pending, d)
		}
	}
	return t
}

func (t tally) reached() int { return len(t.done) + t.removed }

// succeeded reports whether every cluster that can answer has reached the goal, and at least one has.
func (t tally) succeeded() bool {
	return len(t.pending) == 0 && len(t.failed) == 0 && (t.reached() > 0 || t.forced)
}

// failing reports whether some cluster has failed, and no other is still at work.
func (t tally) failing() bool { return len(t.pending) == 0 && len(t.failed) > 0 }

// absentees names the clusters that were passed over, each with the reason.
func (t tally) absentees() string {
	var names []string
	for _, d := range t.passedOver {
		why := "offline"
		if d.GetClusterMode() != towlinev1.ClusterMode_CLUSTER_MODE_ACTIVE {
			why = text.Word(d.GetClusterMode())
		}
		names = append(names, d.GetCluster()+" ("+why+")")
	}
	return text.List(names)
}

// obstacle says what stands between the tally and success.
func (t tally) obstacle() string {
	for _, group := range [][]*towlinev1.Delivery{t.failed, t.pending} {
		if len(group) == 0 {
			continue
		}
		first := group[0]
		what := fmt.Sprintf("%s is %s", first.GetCluster(), display.DeliveryState(first))
		if first.GetMessage() != "" {
			what += ": " + first.GetMessage()
		} else if first.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY {
			what += " at revision " + number(first.GetRevision())
		}
		if others := len(t.failed) + len(t.pending) - 1; others > 0 {
			what += fmt.Sprintf(" (and %s)", text.Count(others, "other cluster"))
		}
		return what
	}
	if len(t.passedOver) > 0 {
		return "no target is connected and active: " + t.absentees()
	}
	return "no cluster is a target"
}
