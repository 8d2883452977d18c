package decide

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// Problem is why something has not been done. All are tried again. A problem is never changed once it is made.
type Problem struct {
	Reason, Message string
	// Refused says that it will not go away by itself: somebody has to change something.
	Refused bool
	// Deferred says that an assignment waits for its window, its wave or the end of a freeze.
	Deferred bool
	// Pull is how far the assignment's pre-pull has come, if it has one.
	Pull *towlinev1.PullProgress
}

// Refusal returns a problem that will not go away by itself.
func Refusal(reason, message string) *Problem {
	return &Problem{Reason: reason, Message: message, Refused: true}
}

// Transient returns a problem that another try may well be rid of.
func Transient(message string) *Problem { return &Problem{Reason: "Retrying", Message: message} }

// IsMissingNamespace reports whether an object was refused because its namespace is not there.
func (p Problem) IsMissingNamespace() bool { return p.Reason == "NamespaceMissing" }

// IsInvalid reports whether an object was refused for what it has.
func (p Problem) IsInvalid() bool { return p.Reason == "Invalid" }

func waiting(message string) *Problem { return &Problem{Reason: "Waiting", Message: message} }

func (p Problem) withPrefix(prefix string) *Problem {
	p.Message = prefix + p.Message
	return &p
}

// Status returns the status of a distribution that has got no further than this problem.
func (p Problem) Status() *agentv1.HoldingStatus {
	state := towlinev1.DeliveryState_DELIVERY_STATE_APPLYING
	if p.Refused {
		state = towlinev1.DeliveryState_DELIVERY_STATE_FAILED
	} else if p.Deferred {
		state = towlinev1.DeliveryState_DELIVERY_STATE_WAITING
	}
	return &agentv1.HoldingStatus{State: state, Reason: p.Reason, Message: clip(p.Message), Pull: p.Pull}
}

func clip(message string) string { return text.Clip(message, protocol.MaxMessage) }

// Duplicate is the problem of an object whose key turns out to be that of an earlier one.
var Duplicate = Refusal("Duplicate", "it is there twice, under namespaces or placeholders that come to the same")

var alreadyExists = Refusal("AlreadyExists",
	"it exists already, and no distribution owns it; delete it, or apply with --adopt to take it over")

func ownedByOther(owner string) *Problem {
	return Refusal(protocol.ReasonOwnedByOther, "it belongs to the distribution "+owner+"; remove it from one of the two")
}

func handingOver(other string) *Problem {
	return &Problem{Reason: "HandingOver", Message: "waiting for the distribution " + other + " to take it over"}
}

// WhyNotWritable says why nothing is being written.
func (p Permission) WhyNotWritable() *Problem {
	if p.Suspended {
		return &Problem{Reason: "Frozen", Message: "the cluster's mode stops the agent from writing"}
	}
	return &Problem{Reason: "NotLeading", Message: "the agent cannot renew its Lease, so it writes nothing until it can"}
}

// LookupFailed returns the problem of an object whose kind the cluster could not be asked about.
func LookupFailed(gvk schema.GroupVersionKind, err error) *Problem {
	return Transient(fmt.Sprintf("looking up %s: %v", gvk.GroupVersion(), err))
}

// UnknownKind returns the problem of an object whose kind the cluster does not serve.
// crdExpected says that the revision has a CRD for it, and that the cluster has not refused that.
func UnknownKind(gvk schema.GroupVersionKind, crdExpected bool) *Problem {
	if crdExpected {
		return Transient("waiting for its CustomResourceDefinition")
	}
	const format = "the cluster has no kind %s in %s; check apiVersion and kind, or install its CRD"
	return Refusal("UnknownKind", fmt.Sprintf(format, gvk.Kind, gvk.GroupVersion()))
}
