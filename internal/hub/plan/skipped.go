package plan

import (
	"cmp"
	"slices"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// skipReasons has the names of the cluster states that keep a cluster out of its wave.
var skipReasons = map[Reach]string{
	ReachOffline:   "Offline",
	ReachAPIDown:   "NotReady",
	ReachAwaited:   "Reconnecting",
	ReachNotJoined: "NotJoined",
	ReachSuspended: "Suspended",
	ReachPending:   "NeedsApproval",
}

// skipReason says why a wave leaves the cluster out.
func (p *participant) skipReason() string {
	if p.Assignment.skipped() && !p.Assignment.isHeld() {
		return cmp.Or(p.Assignment.Freeze.GetReason(), protocol.ReasonPinned) // A pin to this very revision has no change waiting.
	}
	if reason, found := skipReasons[p.Reach]; found {
		return reason
	}
	if p.Assignment.isHeld() {
		return "Held"
	}
	if awaitsFrozenOther(p.Assignment.delivery()) {
		return protocol.ReasonFreeze
	}
	return p.Assignment.delivery().GetReason()
}

// countSkipped counts the clusters that a wave leaves out, in order of reason.
func countSkipped(clusters []*participant) (counts []*towlinev1.SkippedClusters) {
	byReason := map[string]int32{}
	for _, p := range clusters {
		if p.status == statusOffline {
			byReason[p.skipReason()]++
		}
	}
	for reason, count := range byReason {
		counts = append(counts, &towlinev1.SkippedClusters{Reason: reason, Count: count})
	}
	slices.SortFunc(counts, func(a, b *towlinev1.SkippedClusters) int { return strings.Compare(a.GetReason(), b.GetReason()) })
	return counts
}
