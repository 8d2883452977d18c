package plan

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// participant is a target cluster during one Advance.
type participant struct {
	Target
	// turn starts as that of the assignment, which must not be changed in place: see editTurn.
	turn *storev1.Turn
	// rank is its place in the queue for waves of a fixed size.
	rank uint64
	// status is known once its wave has been evaluated.
	status clusterStatus
}

// eligible reports whether the cluster could take a revision now.
func (p *participant) eligible() bool {
	return p.Presence == Connected && !p.Assignment.isHeld() && !p.Assignment.skipped()
}

// awaited reports whether the cluster's wave waits for it to come back, after the hub has restarted.
func (p *participant) awaited() bool { return p.Presence == Awaited && !p.Assignment.skipped() }

// started reports whether the cluster is known to have any of its turn's revision.
func (p *participant) started() bool {
	if p.turn.GetStarted() || !p.Assignment.waiting() {
		return true
	}
	return p.Assignment.Delivery.GetAppliedRevision() == p.turn.GetRevision()
}

// editTurn replaces the turn with a copy, and returns that to be changed.
func (p *participant) editTurn() *storev1.Turn {
	p.turn = proto.CloneOf(p.turn)
	return p.turn
}

// giveTurn replaces the cluster's turn. The new one notes what the cluster has, or may have, of
// revisions after the completed one.
func (p *participant) giveTurn(turn *storev1.Turn, completed int64) {
	if p.turn.GetRevision() > completed && !p.started() {
		p.recallTurn()
	}
	if p.turn.GetRevision() > completed {
		turn.Kept = p.turn.GetRevision()
	}
	if p.Assignment.waiting() {
		turn.Recalls = p.turn.GetRecalls()
	}
	p.turn = turn
}

// clusterStatus is how a cluster is doing in its wave. WaveStatus has a count of each.
type clusterStatus int

const (
	statusWaiting   clusterStatus = iota // It has yet to get its turn.
	statusOffline                        // It cannot take the revision, and the wave skips it.
	statusDeferred                       // It waits for a window or a dependency.
	statusDeploying                      // It has its turn, and is not healthy yet.
	statusSilent                         // It started, and has not been heard from since.
	statusSoaking                        // It is healthy, but not yet for long enough.
	statusPassed
	statusFailed
)

// addTo counts a cluster with this status.
func (s clusterStatus) addTo(counts *towlinev1.WaveStatus) {
	switch s {
	case statusWaiting:
		counts.Waiting++
	case statusOffline:
		counts.Offline++
	case statusDeferred:
		counts.Deferred++
	case statusDeploying:
		counts.Deploying++
	case statusSilent:
		counts.Silent++
	case statusSoaking:
		counts.Soaking++
	case statusPassed:
		counts.Passed++
	case statusFailed:
		counts.Failed++
	}
}

// withStatus returns the clusters that have any of some statuses, in order of name.
func withStatus(clusters []*participant, statuses ...clusterStatus) []*participant {
	var found []*participant
	for _, p := range clusters {
		if slices.Contains(statuses, p.status) {
			found = append(found, p)
		}
	}
	slices.SortFunc(found, func(p, q *participant) int { return strings.Compare(p.Name, q.Name) })
	return found
}
