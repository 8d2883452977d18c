package decide

import (
	"encoding/json"
	"reflect"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// This file says when the agent restarts a workload. A restart is first stored in the workload's entry. It is then made
// as kubectl makes one: by a patch of an annotation of the pod template, under a field manager of its own.
// The annotation is thus in no manifest. It is never drift, and no later apply changes it.

// restartedAnnotation has the time at which the restart fell due.
const restartedAnnotation = "towline.io/restarted-at"

// RestartsAfter returns the highest restarts that the agent has had, once it takes the next assignment.
func (c Current) RestartsAfter(next *agentv1.Assignment) int64 {
	asked := next.GetHold().GetRestarts()
	if !c.isContinuedBy(next) || protocol.Supersedes(next, c.Assignment.GetStamp()) {
		return asked // A restored hub counts on from its own number.
	}
	return max(asked, c.Restarts)
}

// CopyRestarts copies a record's restarts into its workloads' entries, where they outlast a spell under an older agent.
func CopyRestarts(record *statev1.Record) {
	for _, entry := range record.GetInventory() {
		if KeyOf(entry).IsRestartable() {
			entry.Restarts = record.GetRestarts()
		}
	}
}

// StoredRestarts returns the highest restarts that the agent has had, also if an older agent has stored the record.
func StoredRestarts(record *statev1.Record) int64 {
	highest := max(record.GetRestarts(), record.GetAssignment().GetHold().GetRestarts())
	for _, entry := range record.GetInventory() {
		highest = max(highest, entry.GetRestarts())
	}
	return highest
}

// isContinuedBy reports whether the next assignment is about a distribution that the agent has.
// Otherwise its restarts were asked for before this cluster had the workloads.
func (c Current) isContinuedBy(next *agentv1.Assignment) bool {
	return c.Assignment != nil && c.Assignment.GetUid() == next.GetUid()
}

// PlanRestarts notes in the entries that are stored with the next assignment which workloads it restarts.
// An assignment that goes back from a restart calls off what is left of that, until another asks for it again.
func (c Current) PlanRestarts(next Current, entries []*statev1.Entry) {
	asked := next.Assignment.GetHold().GetRestarts()
	isContinued := c.isContinuedBy(next.Assignment)
	for _, entry := range entries {
		isWorkload := entry.GetUid() != "" && !entry.GetBorrowed() && KeyOf(entry).IsRestartable()
		isDue := entry.GetRestart() != ""
		switch {
		case isContinued && isWorkload && asked > c.Restarts:
			if !isDue { // Otherwise it stays due for the earlier cause, should this one be called off.
				entry.UnmadeRestart = asked
			}
			entry.Restart = restartAt(next.Taken)
		case entry.GetUnmadeRestart() == 0:
		case !isContinued:
			NoteRestarted(entry) // Nobody wants that restart any more.
		case asked < entry.GetUnmadeRestart():
			entry.Restart = ""
		case !isDue:
			entry.Restart = restartAt(next.Taken)
		}
	}
}

// NoteRestarted records in a workload's entry that it needs no restart any more.
func NoteRestarted(entry *statev1.Entry) {
	entry.Restart = ""
	entry.UnmadeRestart = 0
}

// dropRestartedAt takes the agent's own annotation out of a manifest that was exported from a cluster.
// Otherwise each restart would be drift, and its repair would bring back the old pods.
func dropRestartedAt(workload map[string]any) {
	unstructured.RemoveNestedField(workload, "spec", "template", "metadata", "annotations", restartedAnnotation)
}

func restartAt(due time.Time) string { return due.UTC().Format(time.RFC3339Nano) }

// isOnlyRestartedBy reports whether the next assignment differs from the current one in nothing but its restarts.
func (c Current) isOnlyRestartedBy(next *agentv1.Assignment) bool {
	held := c.Assignment.GetHold()
	if held == nil || next.GetHold() == nil || held.GetRestarts() == next.GetHold().GetRestarts() {
		return false
	}
	hold := proto.CloneOf(next.GetHold())
	hold.Restarts = held.GetRestarts()
	hold.Requires = held.GetRequires() // A restart needs a capability.
	return c.has(hold)
}

// AwaitsRestart reports whether the object's pods are still those that a restart is to replace.
func (f Facts) AwaitsRestart() bool { return f.Entry.GetRestart() != "" }

// MayRestart reports whether this is the time for a restart that is due. configs is what the workload restarts for.
func (f Facts) MayRestart(configs []Config) bool {
	switch {
	case !f.AwaitsRestart(), !f.Writable, f.EarlierStep != nil:
		return false
	case !f.Written(), !f.Applied():
		return false // Its write may replace the pods anyway.
	case f.RestartProblem != nil && !f.RetryDue:
		return false
	}
	return allWritten(configs)
}

// whyNotRestarted says why a restart that is due has not been made.
func (f Facts) whyNotRestarted() *Problem {
	switch {
	case !f.Writable:
		return f.WhyNotWritable()
	case f.RestartProblem != nil:
		return f.RestartProblem.withPrefix("restarting it: ")
	}
	return waiting("to be restarted, once the objects before it are applied")
}

// RestartPatch returns the merge patch that restarts the very workload that an entry names.
func RestartPatch(entry *statev1.Entry) ([]byte, error) {
	annotations := map[string]string{restartedAnnotation: entry.GetRestart()}
	return json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": entry.GetUid()},
		"spec":     map[string]any{"template": map[string]any{"metadata": map[string]any{"annotations": annotations}}},
	})
}

// HasNewTemplate reports whether a write has given a workload another pod template. before is nil if it was not there.
func HasNewTemplate(before, after *unstructured.Unstructured) bool {
	if before == nil {
		return true
	}
	was, _, _ := unstructured.NestedFieldNoCopy(before.Object, "spec", "template")
	is, _, _ := unstructured.NestedFieldNoCopy(after.Object, "spec", "template")
	return !reflect.DeepEqual(was, is)
}
