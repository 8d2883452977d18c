package decide

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/towline-io/towline/internal/agent/drift"
)

// DriftCheck is what the cache alone can tell of an object's drift.
type DriftCheck string

// The results of CheckDrift.
const (
	// DriftUnknown is for an object that has not been written, or not been seen.
	DriftUnknown DriftCheck = "unknown"
	// DriftAsBefore is for one that has not changed since it was examined.
	DriftAsBefore DriftCheck = "as before"
	// DriftNone is for one that cannot have drifted.
	DriftNone DriftCheck = "none"
	// DriftSuspected is for one that must be read and compared.
	DriftSuspected DriftCheck = "suspected"
)

// CheckDrift says whether an object may have drifted. Whoever changes or removes a field takes it from the manager
// that applied it, so an object is suspected only if Towline's fields are no longer those that it wrote.
func (f Facts) CheckDrift() DriftCheck {
	switch {
	case !f.Written() || !f.Cached.Known:
		return DriftUnknown
	case f.Examined == f.Cached.Checksum && (f.Drift == nil || !f.RetryDue):
		return DriftAsBefore
	case !f.Applied():
		return DriftSuspected
	case f.Cached.Gone:
		return DriftNone // It is a Job that has ended.
	case f.stillOwnsFields() && len(drift.NoLongerIgnored(f.Entry, f.Ignored())) == 0:
		return DriftNone
	}
	return DriftSuspected
}

// RestoresLabel reports whether an object is to get the agent's label back although its drift is only reported.
// Without the label, no watch would tell of further drift.
func (f Facts) RestoresLabel(live *unstructured.Unstructured) bool {
	return !drift.IsMarked(live) && f.onlyReportsDrift() && f.Writable
}
