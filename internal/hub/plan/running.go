package plan

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// An order says what a cluster should run. This file follows what it may run, from the reports that every agent sends.
// Content is added when the agent starts on it. It is dropped only once later content has replaced all of it.

const (
	// maxRunning is how many contents are remembered for a cluster that stays unhealthy. Past that, some are unknown.
	maxRunning = 8
	// maxReplaced is how many replaced orders are remembered. The agent's next link names any other that it has taken.
	maxReplaced = 2
	// maxDigestBytes bounds a digest that an agent names.
	maxDigestBytes = 64
)

// RunningOf returns what a cluster may run under an assignment. It is not the caller's to change.
func RunningOf(a *Assignment) *storev1.Running {
	switch {
	case a == nil:
		return &storev1.Running{}
	case a.Running != nil:
		return a.Running
	case a.Delivery.GetState() == deliveryHealthy:
		content := a.orderedContent()
		content.Applied = true
		return &storev1.Running{Contents: []*storev1.RunningContent{content}, Stamp: content.GetStamp()}
	}
	return a.estimateRunning()
}

// TrackRunning returns the Running of an assignment that replaces another, which may be nil.
func TrackRunning(before, next *Assignment) *storev1.Running {
	if next.Delivery.GetState() == deliveryHealthy {
		return nil
	}
	r := copyRunning(before)
	if before != nil && before.orderStamp() != next.orderStamp() {
		r.noteReplaced(before)
	}
	if before != nil && before.Delivery.GetDistributionUid() != next.Delivery.GetDistributionUid() {
		r.markInherited()
	}
	r.noteDelivery(next)
	return r.Running
}

// WithHolding returns an assignment with what its agent says that it holds, or the assignment itself if that is no news.
// It is for what a delivery's state does not show: the agent is at work on an order that has been replaced.
// The holding is that of a report or of a Hello. It is nil if a Hello lacks it.
func WithHolding(a *Assignment, holding *agentv1.Holding) *Assignment {
	if a == nil || a.isHeld() || a.Delivery.GetState() == deliveryHealthy || holding.GetStamp().GetCounter() == a.orderStamp() {
		return a
	}
	r := copyRunning(a)
	status := holding.GetStatus()
	switch {
	case holding == nil: // The agent may have lost only its record, and not the objects.
		r.markNoneApplied()
	case status == nil || status.GetObjects() != nil && status.GetState() != deliveryWaiting:
		if content := r.contentHeld(holding, a.Delivery.GetDistributionUid()); content != nil {
			r.noteStatus(content, status)
		}
	}
	if proto.Equal(r.Running, RunningOf(a)) {
		return a
	}
	next := *a
	next.Running = r.Running
	return &next
}

func (a *Assignment) orderStamp() int64 { return a.Order.GetStamp().GetCounter() }

func (a *Assignment) orderedContent() *storev1.RunningContent {
	hold := a.Order.GetHold()
	return &storev1.RunningContent{
		Digest:     hold.GetContent(),
		Substitute: hold.GetSubstitute(),
		Values:     hold.GetValues(),
		Revision:   a.Delivery.GetRevision(),
		Stamp:      a.orderStamp(),
	}
}

// orderApplied reports whether the agent has applied all of this very order. New values make a new order of the same revision.
func (a *Assignment) orderApplied() bool {
	objects := a.Delivery.GetObjects()
	allApplied := objects.GetApplied() == objects.GetTotal() && a.Delivery.GetState() != deliveryApplying
	return a.Taken() && a.revisionApplied() && allApplied
}

// estimateRunning is RunningOf for an unhealthy delivery that was stored before hubs kept track.
// Of what its cluster had before, at most the revision's number is known.
func (a *Assignment) estimateRunning() *storev1.Running {
	d := a.Delivery
	previous := d.GetAppliedRevision()
	if a.orderApplied() {
		previous = cmp.Or(d.GetPreviousRevision(), d.GetRevision()-1)
	}
	r := running{&storev1.Running{Unknown: previous > 0 || a.Offered && d.GetRevision() != 1}}
	if previous > 0 {
		r.Contents = []*storev1.RunningContent{{Revision: previous}}
	}
	r.noteDelivery(a)
	return r.Running
}

// running is a Running that may be changed.
type running struct{ *storev1.Running }

func copyRunning(a *Assignment) running {
	if a != nil && a.Running != nil {
		return running{proto.CloneOf(a.Running)}
	}
	return running{RunningOf(a)}
}

// noteReplaced remembers an order that the agent may have, and on which it has reported no start.
func (r running) noteReplaced(a *Assignment) {
	if !a.Offered || a.orderStamp() == r.GetStamp() || len(a.Order.GetHold().GetContent()) == 0 {
		return
	}
	// The first may have been sent just before the link broke, and the last just now.
	kept := r.Replaced[:min(len(r.Replaced), maxReplaced-1)]
	r.Replaced = append(slices.Clip(kept), a.orderedContent())
}

func (r running) markInherited() {
	for _, content := range slices.Concat(r.Contents, r.Replaced) {
		content.Inherited = true
		content.Revision = 0
	}
}

func (r running) markNoneApplied() {
	for _, content := range r.Contents {
		content.Applied = false
	}
}

// noteDelivery takes in what a delivery's state says of its order.
func (r running) noteDelivery(a *Assignment) {
	d := a.Delivery
	switch {
	case a.isHeld():
		r.Unknown = true
		r.markNoneApplied()
	case a.Taken() && len(a.Order.GetHold().GetContent()) > 0:
		r.noteStatus(a.orderedContent(), &agentv1.HoldingStatus{
			State: d.GetState(), Reason: d.GetReason(), Applied: a.orderApplied(), Objects: d.GetObjects(), Problems: d.GetProblems(),
		})
	}
}

// contentHeld returns the content of an order that the agent has taken, or nil if there is nothing to add.
func (r running) contentHeld(holding *agentv1.Holding, uid string) *storev1.RunningContent {
	stamp, digest := holding.GetStamp().GetCounter(), holding.GetContent()
	for _, content := range slices.Concat(r.Contents, r.Replaced) {
		if content.GetStamp() == stamp {
			return content
		}
	}
	if stamp == r.GetStamp() || len(digest) == 0 || len(digest) > maxDigestBytes {
		return nil
	}
	// The hub has forgotten the order, and so its values.
	return &storev1.RunningContent{Digest: digest, Stamp: stamp, Inherited: holding.GetUid() != uid}
}

// noteStatus takes in that the agent has started on some content. The status may be nil.
func (r running) noteStatus(content *storev1.RunningContent, status *agentv1.HoldingStatus) {
	known := content.GetStamp() == r.GetStamp()
	if known && status == nil {
		return
	}
	r.Stamp = content.GetStamp()
	r.Replaced = slices.DeleteFunc(r.Replaced, func(c *storev1.RunningContent) bool { return c.GetStamp() <= r.GetStamp() })
	listed := r.takeOut(content)

	switch {
	case status.GetReason() == protocol.ReasonReverted:
		if listed || !known { // Otherwise the agent has reported before that none of it is left.
			r.noteRevert(content, status.GetObjects())
		}
		return
	case replacedAllElse(status):
		r.Contents = nil
		r.Unknown = false
		content.Applied = true
	case status.GetApplied():
		r.markNoneApplied()
		content.Applied = true
	}
	r.add(content)
}

// takeOut removes the entry that is the same as some content, and tells the content what that knew. It reports whether there was one.
func (r running) takeOut(content *storev1.RunningContent) bool {
	at := slices.IndexFunc(r.Contents, func(c *storev1.RunningContent) bool { return sameContent(c, content) })
	if at < 0 {
		return false
	}
	entry := r.Contents[at]
	content.Applied = entry.GetApplied()
	content.Revision = cmp.Or(content.GetRevision(), entry.GetRevision())
	content.Repeated = entry.GetRepeated() || entry.GetStamp() != content.GetStamp()
	r.Contents = slices.Delete(r.Contents, at, at+1)
	return true
}

// noteRevert takes in that the agent has given up an order with some content. The counts are of what it has gone back to.
func (r running) noteRevert(content *storev1.RunningContent, objects *towlinev1.ObjectCounts) {
	if len(r.Contents) == 0 && !content.GetRepeated() && objects.GetTotal() > 0 {
		r.Unknown = true // The hub has no record of what that is.
	}
	if content.GetRepeated() || !allHealthy(objects) {
		content.Applied = false
		r.add(content)
	}
	if allHealthy(objects) && len(r.Contents) == 1 && !r.GetUnknown() { // Nothing else can be what it has gone back to.
		r.Contents[0].Applied = true
	}
}

// add adds the newest content. To make room it forgets the oldest that is not the applied one.
func (r running) add(content *storev1.RunningContent) {
	if len(r.Contents) >= maxRunning {
		oldest := 0
		if r.Contents[0].GetApplied() {
			oldest = 1
		}
		r.Contents = slices.Delete(r.Contents, oldest, oldest+1)
		r.Unknown = true
	}
	r.Contents = append(r.Contents, content)
}

func sameContent(a, b *storev1.RunningContent) bool {
	sameValue := func(a, b *towlinev1.Value) bool { return proto.Equal(a, b) }
	return bytes.Equal(a.GetDigest(), b.GetDigest()) &&
		a.GetSubstitute() == b.GetSubstitute() &&
		maps.EqualFunc(a.GetValues(), b.GetValues(), sameValue)
}

func allHealthy(objects *towlinev1.ObjectCounts) bool {
	return objects != nil && objects.GetHealthy() == objects.GetTotal() && objects.GetPruning() == 0
}

// replacedAllElse reports whether a status shows that no pod of earlier content is left.
func replacedAllElse(status *agentv1.HoldingStatus) bool {
	if status.GetState() != deliveryDrifted {
		return status.GetState() == deliveryHealthy
	}
	// The state Drifted hides workloads that are still rolling out. The list of problems has them, if it is whole.
	problems := status.GetProblems()
	atWork := slices.ContainsFunc(problems, func(o *towlinev1.ObjectStatus) bool {
		return o.GetState() != towlinev1.ObjectState_OBJECT_STATE_DRIFTED && o.GetState() != towlinev1.ObjectState_OBJECT_STATE_KEPT
	})
	return status.GetApplied() && !atWork && len(problems) < protocol.MaxProblems
}
