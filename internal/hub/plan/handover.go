package plan

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
)

// An agent prunes nothing that another distribution of its own wants. It cannot know of one that still waits for a
// wave, a window or a dependency. So the hub keeps back an order that would prune what such an heir is bringing.
// An order that cannot wait tells the agent to keep those objects instead.

// maxKeep is how many objects an order can tell an agent to keep. It bounds the size of the message.
const maxKeep = 1000

// Object is what planning needs of one object of some content.
type Object struct {
	// Key has the namespace as it was written, which may be none.
	manifest.Key
	// Kept says that the object is never pruned.
	Kept bool
}

// Objects is some objects of one hold.
type Objects struct {
	List []Object
	// Namespace is that of the hold.
	Namespace string
}

// Without returns the objects that are pruned when a distribution goes from o to next.
func (o Objects) Without(next Objects) Objects {
	stays := make(map[manifest.Key]bool, len(next.List))
	for _, object := range next.List {
		stays[next.keyOf(object)] = true
	}
	pruned := Objects{Namespace: o.Namespace}
	for _, object := range o.List {
		if !object.Kept && !stays[o.keyOf(object)] {
			pruned.List = append(pruned.List, object)
		}
	}
	return pruned
}

// Overlaps reports whether two holds may have an object in common.
func (o Objects) Overlaps(other Objects) bool { return len(o.Shared(other)) > 0 }

// Shared returns the keys of the objects of another hold that o may have too.
func (o Objects) Shared(other Objects) (keys []manifest.Key) {
	byName := map[manifest.Key][]Object{}
	for _, object := range o.List {
		byName[nameOf(object)] = append(byName[nameOf(object)], object)
	}
	for _, theirs := range other.List {
		same := func(ours Object) bool {
			// Only a cluster knows whether a custom kind has namespaces. In doubt, the two are the same.
			mayHaveNone := ours.Phase() == manifest.PhaseCustom && (ours.Namespace == "" || theirs.Namespace == "")
			return mayHaveNone || o.keyOf(ours) == other.keyOf(theirs)
		}
		if slices.ContainsFunc(byName[nameOf(theirs)], same) {
			keys = append(keys, other.keyOf(theirs))
		}
	}
	return keys
}

func nameOf(object Object) manifest.Key {
	object.Namespace = ""
	return object.Key
}

// keyOf returns the key that an object has in a cluster, as far as the hub can tell.
func (o Objects) keyOf(object Object) manifest.Key {
	key := nameOf(object)
	if phase := key.Phase(); phase != manifest.PhaseFoundation && phase != manifest.PhaseWebhooks && !clusterWideKinds[key.Kind] {
		key.Namespace = cmp.Or(object.Namespace, o.Namespace, "default")
	}
	return key
}

// clusterWideKinds has the built-in kinds that have no namespace, but for those of the first phase and of the last.
var clusterWideKinds = map[string]bool{
	"CSIDriver": true, "CSINode": true, "CertificateSigningRequest": true, "ClusterRole": true, "ClusterRoleBinding": true,
	"ClusterTrustBundle": true, "DeviceClass": true, "FlowSchema": true, "IPAddress": true, "IngressClass": true, "Node": true,
	"PersistentVolume": true, "PriorityClass": true, "PriorityLevelConfiguration": true, "ResourceSlice": true, "RuntimeClass": true,
	"ServiceCIDR": true, "StorageClass": true, "VolumeAttachment": true, "VolumeAttributesClass": true,
}

// mayHave returns the content and the namespace of what a later order would prune from, or nil.
// An order that waits and has no Had prunes nothing, so its own hold has all that the cluster does.
func (a *Assignment) mayHave() *agentv1.Hold {
	hold := a.Order.GetHold()
	if a.Had != nil || !a.Offered || len(hold.GetContent()) == 0 {
		return a.Had
	}
	return &agentv1.Hold{Content: hold.GetContent(), Namespace: hold.GetNamespace()}
}

// MayPrune reports whether the agent has yet to take an order that prunes objects.
func (a *Assignment) MayPrune() bool {
	return a.Had != nil && a.Order.GetReleaseThrough() == nil && a.Order.GetHold().GetProblem() == ""
}

// Heir is a distribution that is bringing objects which another's order would prune.
type Heir struct {
	Name    string
	Objects []manifest.Key
}

// OrderToSend returns an assignment's order for an agent with some capabilities. It names what its heirs are still to bring.
func (q Queue) OrderToSend(a *Assignment, can []agentv1.Capability) *agentv1.Assignment {
	if a.Blocked() {
		return a.withheldOrder()
	}
	order := orderFor(a.Order, can)
	heirs := q.Heirs[a.name()]
	if len(heirs) == 0 || a.withheld() || !slices.Contains(can, agentv1.Capability_CAPABILITY_KEEP) {
		return order
	}
	order = proto.CloneOf(order)
	for _, heir := range heirs {
		for _, key := range heir.Objects {
			order.Keep = append(order.Keep, &agentv1.ObjectKey{Group: key.Group, Kind: key.Kind, Namespace: key.Namespace, Name: key.Name})
		}
	}
	order.Keep = order.GetKeep()[:min(len(order.GetKeep()), maxKeep)]
	return order
}

// Taken reports whether the agent has stored the order. It counts its objects only from then on.
func (a *Assignment) Taken() bool { return !a.notStarted() && a.delivery().GetObjects() != nil }

// Arriving returns the hold that the agent is ordered to take and has not, or nil.
func (a *Assignment) Arriving() *agentv1.Hold {
	if a.isHeld() || a.Taken() {
		return nil
	}
	return a.Order.GetHold()
}

// AwaitsNewest reports whether the newest revision has yet to reach a target with this assignment, after its wave or its freeze.
func AwaitsNewest(progress *storev1.Progress, a *Assignment) bool {
	goesOn := (Active(progress) || a.lags()) && !GivenUp(progress)
	return goesOn && !a.isHeld() && a.delivery().GetRevision() != progress.GetRollout().GetRevision()
}

// AwaitsHandover reports whether the order has been kept back for an heir.
func (a *Assignment) AwaitsHandover() bool { return a.Delivery.GetReason() == reasonHandover }

// HandsOverNow reports whether an order that prunes goes out as soon as its heirs have arrived.
func (a *Assignment) HandsOverNow() bool {
	unhindered := a.AwaitsHandover() || a.Delivery.GetReason() == ""
	terms := a.Order.GetTerms()
	return a.MayPrune() && unhindered && !a.withheld() && terms.GetWindow() == nil && !terms.GetPrePull()
}

// MeetsOwner reports whether an agent says that another distribution has one of the objects.
func MeetsOwner(status *agentv1.HoldingStatus) bool {
	return status.GetState() == deliveryFailed && status.GetReason() == protocol.ReasonOwnedByOther
}

// AsHandover returns what such a report means when the owner is about to let go: the heir has not failed.
func AsHandover(holding *agentv1.Holding) *agentv1.Holding {
	holding = proto.CloneOf(holding)
	holding.Status.State = deliveryApplying
	holding.Status.Reason = "TakingOver"
	holding.Status.Message = "waiting for another distribution to hand objects over"
	return holding
}
