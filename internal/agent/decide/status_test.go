package decide

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/agent/health"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
)

// inWords returns a status as "STATE Reason: message".
func inWords(state fmt.Stringer, reason, message string) string {
	_, name, _ := strings.Cut(state.String(), "_STATE_")
	return name + " " + reason + ": " + message
}

func refusedBefore(f *Facts) { f.Problem = Refusal("Invalid", "bad") }

func TestTheStatusOfAnObject(t *testing.T) {
	diagnosed := func(f *Facts) { f.Diagnosis.Cause = &health.Cause{Reason: "ErrImagePull", Message: "pod a"} }
	for _, c := range []struct {
		facts given
		want  string
	}{
		{given{written, cached}, "HEALTHY : "},
		{given{written, cached, diagnosed}, "HEALTHY : "},
		{given{written, cachedUnready}, "PROGRESSING NotReady: 0/1"},
		{given{written, cachedUnready, diagnosed}, "PROGRESSING ErrImagePull: pod a"},
		{given{written}, "PROGRESSING Unknown: the agent has not been able to read it yet"},
		{given{refusedBefore}, "FAILED Invalid: bad"},
		{given{failedBefore}, "PENDING Retrying: last time"},
		{given{}, "PENDING Waiting: not written yet"},
		{given{afterHook}, "PENDING WaitingForHook: the hook"},
		{given{suspended}, "PENDING Frozen: the cluster's mode stops the agent from writing"},
		{given{notLeading}, "PENDING NotLeading: the agent cannot renew its Lease, so it writes nothing until it can"},
		{given{written, cachedGone}, "PENDING Missing: it seems to have been deleted, which the agent is checking"},
		{given{written, succeeded, cachedGone}, "HEALTHY : the Job has ended, and has been cleaned up"},
		{given{written, failed, cachedGone}, "FAILED Unhealthy: the Job failed, and has been cleaned up"},
		{given{written, changed}, "PENDING Changed: .a was changed by vi, and is being repaired"},
		{given{written, deleted, reportingDrift}, "DRIFTED Missing: it was deleted, and drift is only reported"},
		{given{written, changed, suspended}, "DRIFTED Changed: .a was changed by vi, and the cluster's mode stops the agent from writing"},
		{
			given{written, deleted, oftenRepaired},
			"FAILED KeepsVanishing: something keeps deleting it, such as the garbage collector if its owner is missing",
		},
		{
			given{written, changed, oftenRepaired},
			"DRIFTED Contested: .a was changed by vi again and again, so repairs have slowed down; stop vi, or add the field to drift.ignore",
		},
	} {
		status := factsOf(c.facts...).Status()
		equal(t, "the status", inWords(status.GetState(), status.GetReason(), status.GetMessage()), c.want)
	}
}

func TestARepairNamesTheObjectAndItsDrift(t *testing.T) {
	equal(t, "the repair", factsOf(aJob, written, deleted).RepairStatus(), &towlinev1.ObjectStatus{
		ApiVersion: "batch/v1", Kind: "Job", Namespace: "shop", Name: "a", State: objectDrifted, Message: "it was deleted",
	})
}

func TestTheStatusOfADistribution(t *testing.T) {
	healthy := factsOf(written, cached).Status()
	unready := factsOf(written, cachedUnready).Status()
	drifted := factsOf(written, deleted, reportingDrift).Status()
	pending := factsOf().Status()
	refused := factsOf(refusedBefore).Status()
	of := func(statuses ...*towlinev1.ObjectStatus) []*towlinev1.ObjectStatus { return statuses }
	old := []*statev1.Entry{{Kind: "Secret", Name: "old"}}
	stuck := map[manifest.Key]*Problem{KeyOf(old[0]): Transient("denied")}

	for _, c := range []struct {
		result  Result
		want    string
		applied bool
	}{
		{Result{}, "HEALTHY : ", true},
		{Result{Wanted: of(healthy), Applied: 1, Kept: old}, "HEALTHY : ", true},
		{Result{Wanted: of(healthy, unready), Applied: 2}, "PROGRESSING NotReady: ConfigMap shop/a: 0/1", true},
		{Result{Wanted: of(unready, drifted)}, "DRIFTED Missing: ConfigMap shop/a: it was deleted, and drift is only reported", false},
		{Result{Wanted: of(drifted, pending)}, "APPLYING Waiting: ConfigMap shop/a: not written yet", false},
		{Result{Wanted: of(pending, refused)}, "FAILED Invalid: ConfigMap shop/a: bad", false},
		{Result{Unwanted: old}, "PROGRESSING Waiting: Secret old: to be pruned, once the objects before it are done", true},
		{Result{Unwanted: old, PruneProblems: stuck}, "PROGRESSING Retrying: Secret old: denied", true},
		{Result{Unwanted: old, PrunePostponed: waiting("later")}, "PROGRESSING Waiting: Secret old: later", false},
		{Result{OnTrial: true}, "PROGRESSING Unconfirmed: the agent has yet to reach the hub on a new connection", true},
		{Result{OnTrial: true, Wanted: of(refused)}, "FAILED Invalid: ConfigMap shop/a: bad", false},
		{Result{Blocked: Transient("no store"), Wanted: of(refused)}, "APPLYING Retrying: no store", false},
		{Result{Reverted: "cut off", Blocked: Transient("no store")}, "FAILED Reverted: cut off", false},
	} {
		status, _ := Summarize(c.result)
		equal(t, "the status", inWords(status.GetState(), status.GetReason(), status.GetMessage()), c.want)
		equal(t, "whether it is applied, with "+c.want, status.GetApplied(), c.applied)
	}
}

func TestAStatusCountsAllObjectsAndNamesTheWorstFew(t *testing.T) {
	wanted := slices.Repeat([]*towlinev1.ObjectStatus{factsOf().Status()}, 10)
	wanted = append(wanted, factsOf(written, cached).Status(), factsOf(refusedBefore).Status())
	status, objects := Summarize(Result{
		Wanted:   wanted,
		Applied:  1,
		Unwanted: []*statev1.Entry{{Name: "first"}, {Name: "second"}},
		Kept:     []*statev1.Entry{{Name: "kept"}},
	})
	equal(t, "the counts", status.GetObjects(), &towlinev1.ObjectCounts{Total: 12, Applied: 1, Healthy: 1, Failed: 1, Pruning: 2})
	equal(t, "the number of problems", len(status.GetProblems()), protocol.MaxProblems)
	equal(t, "the first problem", status.GetProblems()[0].GetState(), objectFailed)
	var rest []string
	for _, o := range objects[len(wanted):] {
		rest = append(rest, o.GetName())
	}
	equal(t, "the objects that are not wanted", rest, []string{"second", "first", "kept"})
}

func TestARemovalCountsAllThatIsKeptAndNamesAFew(t *testing.T) {
	kept := slices.Repeat([]*statev1.Entry{{Kind: "Namespace"}}, 9)
	removed := Removed("app", &agentv1.Assignment{Uid: "uid", Stamp: &agentv1.Stamp{Counter: 4}}, kept)
	got := []any{removed.GetDistribution(), removed.GetUid(), fmt.Sprint(removed.GetStamp().GetCounter()), removed.GetKeptCount()}
	equal(t, "the removal", got, []any{"app", "uid", "4", int32(9)})
	equal(t, "the number that it names", len(removed.GetKept()), protocol.MaxProblems)
}
