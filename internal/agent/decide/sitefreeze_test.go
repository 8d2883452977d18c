package decide

import (
	"fmt"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

func freezeUntil(until string) *towlinev1.SiteFreeze {
	return ReadSiteFreeze(map[string]string{freezeUntilAnnotation: until, freezeReasonAnnotation: "stocktaking"}, time.LoadLocation)
}

func TestTheEndOfAFreezeOnSite(t *testing.T) {
	for until, want := range map[string]string{
		"2026-11-30T18:00:00Z":                  "2026-11-30T18:00:00Z",
		" 2026-11-30t18:00:00.5z\n":             "2026-11-30T18:00:00.5Z",
		"2026-11-30T18:00:00+01:00":             "2026-11-30T17:00:00Z",
		"2026-11-30T18:00-0800":                 "2026-12-01T02:00:00Z",
		"2026-11-30 18:00:00 +05":               "2026-11-30T13:00:00Z",
		"2026-11-30 6:30 UTC":                   "2026-11-30T06:30:00Z",
		"2026-07-30 18:00 Europe/Berlin":        "2026-07-30T16:00:00Z",
		"2026-11-30 24:00 Asia/Tokyo":           "2026-11-30T15:00:00Z",
		"2026-10-25 Europe/Berlin":              "2026-10-25T23:00:00Z", // The day has 25 hours.
		"2026-11-30T18:00:00":                   "2026-12-01T06:00:00Z",
		"2026-11-30":                            "2026-12-01T12:00:00Z",
		"9999-12-31":                            "9999-12-31T23:59:59Z",
		"2026-11-30 18:00 America/Los_Angeles ": "2026-12-01T02:00:00Z",
	} {
		freeze := freezeUntil(until)
		got := []string{freeze.GetEndTime().AsTime().Format(time.RFC3339Nano), freeze.GetReason(), freeze.GetProblem()}
		equal(t, until, got, []string{want, "stocktaking", ""})
	}
}

func TestAFreezeThatCannotBeReadDoesNotEnd(t *testing.T) {
	for _, until := range []string{
		"", "true", "Monday", "2h", "30.11.2026", "2026-02-30", "2026-11-30T25:00:00Z", "2026-11-30T18", "2026-11-30 6:00 pm",
		"2026-11-30 18:00 Local", "2026-11-30 18:00 Mars/Olympus", "2026-11-30 ../zone", "2026-11-30\nx", strings.Repeat("9", 1<<16),
	} {
		freeze := InForce(freezeUntil(until), now.AddDate(100, 0, 0))
		message := frozenOnSite(freeze).Status().GetMessage()
		if freeze == nil || freeze.GetEndTime() != nil || !strings.Contains(message, `such as "2026-11-30T18:00:00+01:00"`) {
			t.Errorf("%.40q gives %v, and the message %q", until, freeze, message)
		}
	}
}

func TestAFreezeOnSiteEndsOnTime(t *testing.T) {
	freeze := freezeUntil(now.Format(time.RFC3339))
	equal(t, "just before its end", InForce(freeze, now.Add(-time.Nanosecond)), freeze)
	equal(t, "at its end", InForce(freeze, now), nil)
	equal(t, "a reason alone", ReadSiteFreeze(map[string]string{freezeReasonAnnotation: "x"}, time.LoadLocation), nil)
	equal(t, "the message", frozenOnSite(freeze).Message, "the cluster is frozen on site until 2 Mar 2026 at 12:00, UTC: stocktaking")
}

func TestWhatWaitsForAFreezeOnSite(t *testing.T) {
	type change = func(*OfferFacts)
	var (
		first    = func(f *OfferFacts) { f.Current = Current{} }
		stale    = func(f *OfferFacts) { f.Offered.Stamp = earlier }
		overrule = func(f *OfferFacts) { f.Offered.Supersedes = stored }
		removal  = func(f *OfferFacts) { f.Offered.Action = &agentv1.Assignment_Remove{Remove: &agentv1.Remove{}} }
		sameHold = func(f *OfferFacts) { f.Offered.Action = holdAt(later, "old").GetAction() }
		newUID   = func(f *OfferFacts) { f.Offered.Uid = "another" }
		released = func(f *OfferFacts) { f.Offered.ReleaseThrough = stored }
		restart  = func(f *OfferFacts) { f.Offered.GetHold().Restarts = 1 }
		value    = func(f *OfferFacts) { f.Offered.GetHold().Secrets = map[string][]byte{"secrets.db": {1}} }
		withheld = func(f *OfferFacts) { f.Offered.Terms.Withheld = true }
		closed   = func(f *OfferFacts) { f.Offered.Terms.Window = &towlinev1.Window{From: "22:00", To: "23:00"} }
		unfit    = func(f *OfferFacts) { f.Offered.GetHold().Problem = "no value" }
		rollback = func(f *OfferFacts) { f.Offered.Terms.Rollback = true }
		failing  = func(f *OfferFacts) { f.Failing = true }
		hadIt    = func(f *OfferFacts) { f.Current.EarlierHolds = [][]byte{digestOfHold(f.Offered.GetHold())} }
		team     = func(f *OfferFacts) { f.Current.Assignment.Namespaces = []string{"shop"} }
		takeBack = func(f *OfferFacts) { f.Offered.TakeBack = true }
		adopt    = func(f *OfferFacts) { f.Offered.GetHold().Adopt = true }
		adopting = func(f *OfferFacts) { f.Current.Assignment.GetHold().Adopt = true }
		badHook  = func(f *OfferFacts) {
			failure := &statev1.HookRun{Object: &statev1.Entry{Outcome: outcomeFailed}}
			f.Hooks = &statev1.Hooks{Releases: []*statev1.Release{{Runs: []*statev1.HookRun{failure}}}}
		}
	)
	const waits, taken = "decline SiteFreeze", "take "
	for _, c := range []struct {
		name    string
		changes []change
		want    string
	}{
		{"a revision", nil, waits},
		{"a first install", []change{first}, waits},
		{"a removal", []change{removal}, waits},
		{"a secret", []change{sameHold, value}, waits},
		{"a restart", []change{sameHold, restart}, waits},
		{"one that overrules the stamp", []change{stale, overrule}, waits},
		{"one whose window is closed", []change{closed}, waits},
		{"one that would fail", []change{unfit}, waits},
		{"one whose wave has not come", []change{withheld}, "decline AwaitingWave"},
		{"one that is not later", []change{stale}, "ignore "},
		{"what the cluster has", []change{sameHold}, taken},
		{"the same objects in another distribution", []change{sameHold, newUID}, waits},
		{"the same objects after an orphaning", []change{sameHold, released}, waits},
		{"a rollback from what works", []change{rollback, hadIt}, waits},
		{"a rollback to what the cluster never had", []change{rollback, failing}, waits},
		{"a rollback from a failure", []change{rollback, failing, hadIt}, taken},
		{"a rollback with another secret", []change{rollback, failing, hadIt, value}, waits},
		{"a rollback with a restart", []change{rollback, failing, hadIt, restart}, waits},
		{"a rollback that removes", []change{rollback, failing, hadIt, removal}, waits},
		{"a rollback that brings a new setting", []change{rollback, failing, hadIt, adopt}, waits},
		{"a rollback to a setting of that time", []change{rollback, failing, adopt, hadIt}, taken},
		{"a rollback that keeps a setting", []change{rollback, failing, hadIt, adopt, adopting}, taken},
		{"a rollback of another distribution", []change{rollback, failing, hadIt, newUID}, waits},
		{"a rollback out of a team", []change{rollback, failing, hadIt, team}, waits},
		{"the same objects out of a team", []change{sameHold, team}, waits},
		{"the same objects, to be taken back", []change{sameHold, takeBack}, waits},
		{"the same objects after a hook has failed", []change{sameHold, badHook}, waits},
		{"a removal of what never came", []change{first, removal}, taken},
		{"a way back that is no rollback", []change{failing, hadIt}, waits},
	} {
		f := offerFacts()
		f.SiteFreeze = freezeUntil("2026-11-30")
		for _, change := range c.changes {
			change(&f)
		}
		action := Offer(f)
		got := string(action.Verb) + " "
		if action.Problem != nil {
			got += action.Problem.Reason
			equal(t, c.name+": the state", action.Problem.Status().GetState(), towlinev1.DeliveryState_DELIVERY_STATE_WAITING)
		}
		equal(t, c.name, got, c.want)
	}
}

func TestAFreezeOvertakesATake(t *testing.T) {
	f := offerFacts()
	equal(t, "whether it is stopped with no freeze", f.CheckSiteFreeze() != nil, false)
	f.SiteFreeze = freezeUntil("2026-11-30")
	action := AfterFailedTake(f.CheckSiteFreeze())
	equal(t, "the action", action, OfferAction{Verb: Decline, Problem: frozenOnSite(f.SiteFreeze), Retry: true})
}

func TestOnlyTheLastFewHoldsAreRemembered(t *testing.T) {
	var c Current
	take := func(next *agentv1.Assignment) { c = Current{Assignment: next, EarlierHolds: c.EarlierHoldsAfter(next)} }
	for _, content := range strings.Fields("a b c d e e d f") {
		take(holdAt(stored, content))
	}
	var want [][]byte
	for _, content := range strings.Fields("d e c b") {
		want = append(want, digestOfHold(holdAt(stored, content).GetHold()))
	}
	equal(t, "the holds", c.EarlierHolds, want)
	take(&agentv1.Assignment{Uid: "another"})
	equal(t, "the holds of another distribution", len(c.EarlierHolds), 0)
}

func TestWhatTheAgentSeesAsFailing(t *testing.T) {
	for _, c := range []struct {
		state  towlinev1.ObjectState
		reason string
		want   bool
	}{
		{objectHealthy, "", false},
		{objectDrifted, "Changed", false},
		{objectPending, "Retrying", false},
		{objectProgressing, "NotReady", false},
		{objectProgressing, "ImagePullBackOff", true},
		{objectFailed, "Invalid", true},
	} {
		status, _ := Summarize(Result{Wanted: []*towlinev1.ObjectStatus{{State: c.state, Reason: c.reason}}})
		equal(t, fmt.Sprint(c.state, " ", c.reason), IsFailing(status), c.want)
	}
}

func TestAnyOfSeveralWindowsWillDo(t *testing.T) {
	f := offerFacts()
	f.Offered.Terms.Window = &towlinev1.Window{From: "22:00", To: "23:00"}
	f.Offered.Terms.MoreWindows = []*towlinev1.Window{{From: "15:00", To: "16:00"}}
	equal(t, "the wait for the first to open", Offer(f).WakeAt.Sub(now), 3*time.Hour)
	f.Offered.Terms.MoreWindows = append(f.Offered.Terms.MoreWindows, &towlinev1.Window{From: "11:00", To: "13:00"})
	equal(t, "the verb while the last is open", Offer(f).Verb, Take)
	f.Offered.Terms.MoreWindows[0].To = "later"
	equal(t, "the reason if one cannot be read", Offer(f).Problem.Reason, "WindowUnreadable")
}

func TestPruningWaitsForAnHeirThatIsFrozenOut(t *testing.T) {
	allowed := func(goingBack, begun bool) bool {
		return MayPrune(PruneFacts{Writable: true, Unwanted: 1, HeirFrozenOut: true, GoingBack: goingBack, Begun: begun}).Allowed
	}
	equal(t, "whether a revision prunes", allowed(false, false), false)
	equal(t, "whether a rollback does", allowed(true, false), true)
	equal(t, "whether one that has begun does", allowed(false, true), true)
}
