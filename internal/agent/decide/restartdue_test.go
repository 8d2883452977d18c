package decide

import (
	"strings"
	"testing"
	"time"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
)

func restartedAt(restarts int64) *agentv1.Assignment {
	assignment := holdAt(stored, "app")
	assignment.GetHold().Restarts = restarts
	return assignment
}

// restarter takes assignments as a worker does.
type restarter struct {
	current Current
	entries []*statev1.Entry
}

func newRestarter() *restarter {
	return &restarter{current: Current{Taken: now}, entries: []*statev1.Entry{
		{Group: "apps", Kind: "Deployment", Name: "web", Uid: "1"},
		{Group: "apps", Kind: "StatefulSet", Name: "db", Uid: "2"},
		{Group: "apps", Kind: "DaemonSet", Name: "logs", Uid: "3"},
		{Group: "apps", Kind: "Deployment", Name: "unwritten"},
		{Group: "apps", Kind: "Deployment", Name: "borrowed", Uid: "4", Borrowed: true},
		{Group: "apps", Kind: "ReplicaSet", Name: "bare", Uid: "5"},
		{Group: "batch", Kind: "Job", Name: "job", Uid: "6"},
		{Group: "example.com", Kind: "Deployment", Name: "custom", Uid: "7"},
	}}
}

// take returns the workloads whose restart is due once an assignment is taken.
func (r *restarter) take(assignment *agentv1.Assignment) string {
	next := Current{Assignment: assignment, Taken: r.current.Taken.Add(time.Millisecond), Restarts: r.current.RestartsAfter(assignment)}
	r.current.PlanRestarts(next, r.entries)
	r.current = next
	var due []string
	for _, entry := range r.entries {
		if entry.GetRestart() != "" {
			due = append(due, entry.GetName())
		}
	}
	return strings.Join(due, " ")
}

func (r *restarter) finish() {
	for _, entry := range r.entries {
		NoteRestarted(entry)
	}
}

func TestOnlyAHigherNumberRestarts(t *testing.T) {
	const all = "web db logs"
	anew, overruling := restartedAt(9), restartedAt(2)
	anew.Uid = "another"
	overruling.Supersedes = stored
	r := newRestarter()
	for _, step := range []struct {
		name string
		next *agentv1.Assignment
		want string
	}{
		{"a first install, or a lost record", restartedAt(3), ""},
		{"a later revision", restartedAt(3), ""},
		{"a restart", restartedAt(5), all},
		{"an undo", restartedAt(3), ""},
		{"the end of a pin", restartedAt(5), ""},
		{"a removal", &agentv1.Assignment{Stamp: stored}, ""},
		{"a removal that is taken back", restartedAt(5), ""},
		{"a restored hub's revision", overruling, ""},
		{"that hub's next restart", restartedAt(3), all},
		{"a new distribution of the same name", anew, ""},
	} {
		equal(t, step.name, r.take(step.next), step.want)
		r.finish()
	}
}

func TestARestartStaysDueUntilItIsMadeOrRolledBack(t *testing.T) {
	r := newRestarter()
	r.take(restartedAt(0))
	r.take(restartedAt(2))
	equal(t, "after a later revision", r.take(restartedAt(2)), "web db logs")
	NoteRestarted(r.entries[0])
	r.take(restartedAt(4))
	equal(t, "after a rollback of the second restart", r.take(restartedAt(2)), "db logs")
	equal(t, "after a rollback of both", r.take(restartedAt(0)), "")
}

func TestARestartTriesNoFailedHookAgain(t *testing.T) {
	c := &shopCluster{t: t}
	c.current = c.at(1)
	failure := &statev1.HookRun{Event: "pre-upgrade", Object: &statev1.Entry{Outcome: outcomeFailed}}
	record := HooksAfter(nil, Current{}, c.current, nil)
	record.GetReleases()[0].Runs = []*statev1.HookRun{failure}

	next := c.at(1)
	equal(t, "the runs after another apply", len(HooksAfter(record, c.current, next, nil).GetReleases()[0].GetRuns()), 0)
	next.Assignment.GetHold().Restarts = 2
	next.Assignment.GetHold().Requires = []agentv1.Capability{agentv1.Capability_CAPABILITY_RESTART}
	equal(t, "the record after a restart", HooksAfter(record, c.current, next, nil), record)
}

func TestWhenARestartIsMade(t *testing.T) {
	due := func(f *Facts) { f.Entry.Restart = "now" }
	denied := func(f *Facts) { f.RestartProblem = Refusal("Forbidden", "no") }
	for _, c := range []struct {
		name   string
		facts  given
		want   bool
		status string
	}{
		{"none is due", given{written, cached}, false, "HEALTHY"},
		{"it is due", given{written, cached, due}, true, "PENDING"},
		{"it has drift that is only reported", given{written, cached, due, reportingDrift, changed}, true, "PENDING"},
		{"it was deleted, which is only reported", given{written, cachedGone, due, reportingDrift, deleted}, false, "DRIFTED"},
		{"it is yet to be written", given{outdated, cached, due}, false, "PENDING"},
		{"a hook comes first", given{written, cached, due, afterHook}, false, "PENDING"},
		{"the cluster is suspended", given{written, cached, due, suspended}, false, "PENDING"},
		{"it was denied", given{written, cached, due, denied}, false, "FAILED"},
		{"it was denied a while ago", given{written, cached, due, denied, retryDue}, true, "FAILED"},
	} {
		f := factsOf(c.facts...)
		equal(t, c.name, []any{f.MayRestart(nil), f.Status().GetState().String()}, []any{c.want, "OBJECT_STATE_" + c.status})
	}
	equal(t, "before its Secret is written", factsOf(written, cached, due).MayRestart([]Config{{Written: true}, {}}), false)
}

func TestARestartThatWasCalledOffIsMadeWhenItIsAskedForAgain(t *testing.T) {
	r := newRestarter()
	r.take(restartedAt(0))
	r.take(restartedAt(2))
	NoteRestarted(r.entries[0])
	r.take(restartedAt(2)) // New terms, or a new value.
	equal(t, "after a rollback", r.take(restartedAt(0)), "")
	equal(t, "after a later revision", r.take(restartedAt(0)), "")
	equal(t, "after it is resumed", r.take(restartedAt(2)), "db logs")
}

func TestARollbackCallsOffNoOtherRestart(t *testing.T) {
	r := newRestarter()
	r.take(restartedAt(0))
	r.entries[0].Restart = "for a config"
	r.take(restartedAt(2))
	NoteConfig(r.entries[1], loginAt("1", true), Live{}, now)
	NoteConfig(r.entries[1], loginAt("2", true), Live{Object: parse("{data: {a: b}}")}, now)
	equal(t, "those for a config", r.take(restartedAt(0)), "web db")
}

func TestTheRestartsOutlastAnOlderAgent(t *testing.T) {
	record := &statev1.Record{Restarts: 5, Inventory: newRestarter().entries}
	CopyRestarts(record)
	equal(t, "the restarts", StoredRestarts(&statev1.Record{Assignment: restartedAt(0), Inventory: record.GetInventory()}), 5)
}
