package decide

import (
	"bytes"
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/drift"
	"github.com/towline-io/towline/internal/agent/health"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
)

// Facts is all that is known about one object.
type Facts struct {
	Conditions
	Progress

	// Wanted is the object as the revision has it, or nil if it is no longer wanted.
	Wanted *Object
	// Entry is its entry in the inventory, or nil if it has none.
	Entry *statev1.Entry
	// Cached is what watches and earlier requests have told of it.
	Cached Cached

	// Claim and Live are nil until Next has asked for them.
	Claim *ClaimResult
	Live  *Live
	// Rejection is set once the API server has rejected a write for its immutable fields.
	Rejection *Rejection

	// The rest is about an object that is no longer wanted.

	// WantedBy is another distribution that wants it or has taken it, if there is one.
	WantedBy string
	// Needed is why it must stay for now, if a pod needs it or the pods could not be asked.
	Needed *Problem
	// KindGone says that the cluster serves its kind in no version, and KindErr is why that could not be asked.
	KindGone bool
	KindErr  error
}

// Conditions are the facts that all objects of one reconcile share.
type Conditions struct {
	Distribution, AgentNamespace string
	DistributionUID              string
	// Namespaces is set for a team's distribution.
	Namespaces protocol.Namespaces
	// Hold is nil while the distribution is being removed.
	Hold *agentv1.Hold
	Now  time.Time
	// Taken is when the agent took the assignment. It is long ago if an older agent did.
	Taken time.Time
	Permission
	// TakeBack says that the agent has lost an inventory that had all the objects of this hold.
	TakeBack bool
	// GoingBack says that the revision is an earlier one, which a rollback or a revert has brought back.
	GoingBack bool
	// Keep has the objects that the assignment leaves running for other distributions.
	Keep []*agentv1.ObjectKey
	// RetryDue says that what has failed may be tried again.
	RetryDue bool
	// EarlierStep is why objects that are not written yet must wait for an earlier step, if they must.
	EarlierStep *Problem
}

// Permission is whether the agent may write workloads.
type Permission struct {
	// Writable is false while the cluster is suspended, or the agent is unsure of its Lease.
	Writable  bool
	Suspended bool
}

// Progress is what the agent remembers of an object from one reconcile to the next. It is not stored.
type Progress struct {
	// Key and Resource are known once the cluster has said what the kind is.
	Key      manifest.Key
	Resource schema.GroupVersionResource
	// Problem is why the last try failed, if it did.
	Problem *Problem
	// RestartProblem is why the last try at a restart failed, if it did.
	RestartProblem *Problem
	// Found says that the object is shared, was there already, and is left to whoever has it.
	Found bool

	// Drift is how the live object differed at the checksum Examined, if it did.
	Drift    *drift.Drift
	Examined drift.Checksum
	Repairs  drift.Backoff

	// HasStatus says that the object's kind has a status.
	HasStatus bool
	Diagnosis health.Diagnosis
}

// Resolved reports whether the object's key and resource are known.
func (p Progress) Resolved() bool { return !p.Resource.Empty() }

// Cached is the little that is remembered of a live object.
type Cached struct {
	// Known is false if nothing has been heard of the object.
	Known bool
	Gone  bool
	UID   string
	// Health is what the object itself says. [Facts.Health] adds the rules, the time and the Finding.
	health.Health
	drift.Fingerprint
	// ByRule has its health by the rule of each distribution that has one for it.
	ByRule map[health.RuleID]health.Health
	// Finding is what has been read beside the object since its Health last changed. HealthChanges counts those changes.
	Finding       health.Finding
	HealthChanges uint32
}

// CachedOf returns what is to be remembered of a live object.
func CachedOf(key manifest.Key, live *unstructured.Unstructured) Cached {
	return Cached{Known: true, UID: string(live.GetUID()), Health: health.Of(key, live), Fingerprint: drift.FingerprintOf(live)}
}

// ClaimResult is how the distribution's claim on an object went.
type ClaimResult struct {
	// OwnedBy is another distribution that owns the object and still wants it. The claim has then failed.
	OwnedBy string
	// HandedOver says that another distribution owned it until now.
	HandedOver bool
}

// Live is the result of reading an object.
type Live struct {
	// Object is nil if it is not there.
	Object *unstructured.Unstructured
	Err    error
	// InUse says that some distribution has an object among its Dependents.
	InUse bool
	// CannotRun says that the object is a Job none of whose pods can run.
	CannotRun bool
	// OwnedClaim names a PersistentVolumeClaim that would be deleted along with a custom resource.
	OwnedClaim string
}

// Written reports whether this very version of the object has been written.
func (f Facts) Written() bool {
	return f.Resolved() && f.Entry != nil && bytes.Equal(f.Entry.GetApplied(), f.Wanted.Version)
}

// Applied reports whether the object has been written and is still there, or is a Job that was seen to end.
// A Job that went unseen runs again, since nobody can say that it succeeded.
func (f Facts) Applied() bool {
	if !f.Written() {
		return f.Found
	}
	return !f.Cached.Known || f.isCachedAsOwn() || f.Outcome() != statev1.Outcome_OUTCOME_UNSPECIFIED
}

// Outcome returns how this very version of a Job ended, if it has.
func (f Facts) Outcome() statev1.Outcome {
	if !f.Written() {
		return statev1.Outcome_OUTCOME_UNSPECIFIED
	}
	if f.Cached.UID != f.Entry.GetUid() {
		return f.Entry.GetOutcome()
	}
	return cmp.Or(f.Entry.GetOutcome(), f.Cached.Outcome)
}

// StartsRepair reports whether a write would be a new repair of drift, which counts toward the backoff.
// One that has failed is paced as any retry is.
func (f Facts) StartsRepair() bool { return f.Written() && f.Drift != nil && f.Problem == nil }

// isCachedAsOwn reports whether the object was last seen to be the very one that the entry names.
func (f Facts) isCachedAsOwn() bool {
	return f.Cached.Known && !f.Cached.Gone && f.Cached.UID == f.Entry.GetUid()
}

// onlyReportsDrift reports whether drift is left as it is. The agent never fights whoever mends its own image by hand.
func (f Facts) onlyReportsDrift() bool {
	return f.Wanted.IsAgentImage() || f.Hold.GetDrift().GetMode() == towlinev1.DriftMode_DRIFT_MODE_REPORT
}

// isReadyForReplacement reports whether the object was deleted in order to be made again, and has gone.
func (f Facts) isReadyForReplacement() bool {
	return f.Problem.Reason == reasonReplacing && f.Cached.Gone
}

// isInherited reports whether an inventory has owned the object's name until now: this distribution's, or another's.
func (f Facts) isInherited() bool {
	return f.Claim.HandedOver || f.Entry != nil && !f.Entry.GetBorrowed()
}

// isCleanedUpJob reports whether the object is a Job, and no hook, that has ended with the same spec and is gone.
func (f Facts) isCleanedUpJob() bool {
	ended := f.Entry.GetOutcome() != statev1.Outcome_OUTCOME_UNSPECIFIED
	return f.Live.Object == nil && !f.Wanted.RunsToEnd() && ended && bytes.Equal(f.Entry.GetSpec(), f.Wanted.JobSpec)
}

// wasKeptByTowline reports whether the live object is one that pruning would have left, as it does a volume.
func (f Facts) wasKeptByTowline() bool {
	return drift.WrittenByTowline(f.Live.Object) && f.Key.Kept(f.Live.Object.GetAnnotations())
}
