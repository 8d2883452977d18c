package decide

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/towline-io/towline/internal/agent/drift"
)

// Manager returns the field manager that the object is written as.
func (f Facts) Manager() string {
	switch {
	case f.Wanted != nil && f.Wanted.IsAgentImage():
		// An AgentImage must not drop the fields that a distribution once gave the agent's workload.
		return drift.FieldManager + "/agent-image"
	case f.Key.IsNamespace():
		// Distributions share Namespaces, each with its own fields.
		return drift.FieldManager + "/" + f.Distribution
	}
	return drift.FieldManager
}

// Ignored returns the JSON pointers to the fields of the object that the distribution ignores.
func (f Facts) Ignored() []string { return drift.Ignored(f.Key, f.Hold) }

// ReadsBeforeWrite reports whether a write could undo what another writer is allowed to have done, or could spare a restart.
func (f Facts) ReadsBeforeWrite(verb Verb) bool {
	if f.Entry.GetUid() == "" {
		return verb != Create
	}
	if f.AwaitsRestart() || len(f.Entry.GetConfigs()) > 0 {
		return true // A write that changes the pod template makes a restart needless.
	}
	hasReplicas := f.Wanted.Replicas != nil || f.Entry.GetReplicas() != 0
	return hasReplicas || f.Wanted.HasGenerated || f.Entry.GetYielded() || len(f.Ignored()) > 0 || !f.stillOwnsFields()
}

// WriteOf describes the write of a manifest. live is nil if the object was not read, or is not there.
func (f Facts) WriteOf(want map[string]any, live *unstructured.Unstructured) drift.Write {
	return drift.Write{
		Manager: f.Manager(),
		Want:    want,
		Had:     drift.FieldsBefore(f.Entry.GetFields(), live, f.Manager(), f.TakesOverFields()),
		Ignored: f.Ignored(),
		Yielded: f.Entry.GetYielded() || f.Entry.GetUid() == "",
	}
}

// OverridesScaler reports whether the manifest has a new number of replicas for an object that a controller
// has scaled. An autoscaler that was deleted stays the field's manager, so the number counts unless one is there now.
func (f Facts) OverridesScaler(live *unstructured.Unstructured) bool {
	changed := f.Wanted.Replicas != nil && *f.Wanted.Replicas != f.Entry.GetReplicas()
	return changed && drift.ScaledByController(live)
}

// Yield gives a manifest the live values of the fields that are not Towline's to set, and reports whether there may
// be any. If the write depends on what was read, it also makes it fail should the object have changed since.
func (f Facts) Yield(want map[string]any, live *unstructured.Unstructured, toScalers bool) bool {
	yielded := drift.Yield(want, live, f.Ignored(), toScalers)
	if yielded || f.Wanted.Replicas != nil {
		RequireUnchanged(want, live)
	}
	return yielded
}

// RequireUnchanged makes the write of a manifest fail with a conflict if the object is no longer as it was read.
func RequireUnchanged(want map[string]any, live *unstructured.Unstructured) {
	u := unstructured.Unstructured{Object: want}
	u.SetResourceVersion(live.GetResourceVersion())
}

// CreatesNamespace reports whether a write has failed for want of the distribution's default namespace.
// That is the only one that the agent makes unasked. A team's are made beforehand.
func (f Facts) CreatesNamespace(err error) bool {
	namespace := f.Hold.GetNamespace()
	return !f.Namespaces.Confined() && namespace != "" && namespace == f.Key.Namespace && isMissingNamespace(err)
}

// TakesOverFields reports whether a write adopts the object, so that its earlier writers are to lose their fields.
func (f Facts) TakesOverFields() bool {
	return f.Entry.GetBorrowed() && f.Hold.GetAdopt() && !f.Key.IsNamespace() && !f.Wanted.IsAgentImage()
}

func (f Facts) stillOwnsFields() bool { return f.Cached.StillOwns(f.Manager(), f.Entry.GetFields()) }
