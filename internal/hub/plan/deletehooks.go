package plan

import (
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// WithDeleteHooks returns the removal that a user's deletion has made of current, as one that runs the charts' delete hooks
// or as one that does not. Each deletion decides that anew, so a hook can always be tried again or be given up.
// stamp is later than that of any assignment before this deletion.
func WithDeleteHooks(current, removal *Assignment, run bool, stamp *agentv1.Stamp) *Assignment {
	remove := removal.Order.GetRemove()
	if remove == nil || remove.GetOrphan() || removal.isHeld() {
		return removal
	}
	hasFailed := removal.Delivery.GetObjects().GetFailed() > 0
	if remove.GetRunHooks() == run && !hasFailed {
		return removal
	}
	next := removal.clone()
	next.Order = proto.CloneOf(removal.Order)
	next.Order.Stamp = stamp
	next.Order.Action = &agentv1.Assignment_Remove{Remove: &agentv1.Remove{RunHooks: run}}
	if hold := protocol.HoldOf(current.Order); run && hold.GetProblem() == "" {
		next.Order.GetRemove().Hold = hold
	}
	next.Delivery.Objects = nil
	next.Delivery.Problems = nil
	next.setReason("", "")
	next.explainFreeze()
	return next
}
