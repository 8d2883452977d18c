package decide

import (
	"testing"

	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/manifest"
)

func TestManager(t *testing.T) {
	equal(t, "an object's", factsOf().Manager(), "towline")
	equal(t, "a Namespace's", factsOf(aNamespace).Manager(), "towline/app")
	equal(t, "the agent image's", factsOf(theAgent, asAgentImage).Manager(), "towline/agent-image")
}

func TestAnObjectIsReadBeforeAWriteOnlyIfOthersMayHaveFieldsInIt(t *testing.T) {
	yielded := func(f *Facts) { f.Entry.Yielded = true }
	for _, c := range []struct {
		name  string
		facts given
		verb  Verb
		want  bool
	}{
		{"new", given{neverWritten, withReplicas}, Create, false},
		{"adopted", given{neverWritten}, Adopt, true},
		{"untouched", given{outdated, cached}, Patch, false},
		{"with replicas", given{outdated, cached, withReplicas}, Patch, true},
		{"with replicas before", given{outdated, cached, func(f *Facts) { f.Entry.Replicas = 3 }}, Patch, true},
		{"yielded before", given{outdated, cached, yielded}, Patch, true},
		{"with ignored fields", given{outdated, cached, ignoringData}, Patch, true},
		{"with lost fields", given{outdated, cached, lostFields}, Patch, true},
	} {
		equal(t, c.name, factsOf(c.facts...).ReadsBeforeWrite(c.verb), c.want)
	}
}

func TestOnlyANewNumberOverridesAnAutoscaler(t *testing.T) {
	scaled := parse("metadata: {managedFields: [{manager: hpa, subresource: scale}]}")
	f := factsOf(outdated, withReplicas)
	equal(t, "a new number", f.OverridesScaler(scaled), true)
	equal(t, "a new number with no autoscaler", f.OverridesScaler(parse("{}")), false)
	f.Entry.Replicas = 3
	equal(t, "the same number", f.OverridesScaler(scaled), false)
	equal(t, "no number", factsOf(outdated).OverridesScaler(scaled), false)
}

func TestAWriteThatDependsOnAReadNamesItsVersion(t *testing.T) {
	for _, c := range []struct {
		facts given
		want  string
	}{
		{given{}, "{data: ours}"},
		{given{withReplicas}, "{data: ours, metadata: {resourceVersion: '7'}}"},
		{given{ignoringData}, "{data: theirs, metadata: {resourceVersion: '7'}}"},
	} {
		got := parse("{data: ours}").Object
		factsOf(c.facts...).Yield(got, parse("{data: theirs, metadata: {resourceVersion: '7'}}"), true)
		equal(t, "the manifest", got, parse(c.want).Object)
	}
}

func TestOnlyTheDefaultNamespaceIsCreated(t *testing.T) {
	f := factsOf()
	equal(t, "with no default", f.CreatesNamespace(errNoNamespace), false)
	f.Hold.Namespace = "other"
	equal(t, "with another default", f.CreatesNamespace(errNoNamespace), false)
	f.Hold.Namespace = "shop"
	equal(t, "the default", f.CreatesNamespace(errNoNamespace), true)
	equal(t, "after another error", f.CreatesNamespace(errNetwork), false)
}

func TestOnlyAnAdoptionTakesOverFields(t *testing.T) {
	equal(t, "an adoption", factsOf(neverWritten, borrowed, adopting).TakesOverFields(), true)
	equal(t, "a handover", factsOf(neverWritten, adopting).TakesOverFields(), false)
	equal(t, "a volume that is taken back", factsOf(aVolume, neverWritten, borrowed).TakesOverFields(), false)
	equal(t, "a Namespace", factsOf(aNamespace, neverWritten, borrowed, adopting).TakesOverFields(), false)
	equal(t, "the agent's image", factsOf(asAgentImage, neverWritten, borrowed, adopting).TakesOverFields(), false)
}

func TestEntryAfterAWrite(t *testing.T) {
	result := WriteResult{UID: "made", Fields: []byte("fields"), Yielded: true}
	f := factsOf(outdated, borrowed, failed, withReplicas, withNewSpec, ignoringData)
	equal(t, "the entry", f.EntryAfter(result), &statev1.Entry{
		Version: "v1", Uid: "made", Applied: []byte("new"), Fields: []byte("fields"), Yielded: true,
		Replicas: 3, Spec: []byte("another"), Ignored: []string{"/data"},
	})
	equal(t, "whether a Namespace stays borrowed", factsOf(aNamespace, outdated, borrowed).EntryAfter(result).GetBorrowed(), true)
	equal(t, "and with adopt", factsOf(aNamespace, outdated, borrowed, adopting).EntryAfter(result).GetBorrowed(), false)
}

func TestCheckDrift(t *testing.T) {
	examined := func(f *Facts) { f.Examined = f.Cached.Checksum }
	wasIgnored := func(f *Facts) { f.Entry.Ignored = []string{"/data"} }
	for _, c := range []struct {
		name  string
		facts given
		want  DriftCheck
	}{
		{"not written", given{outdated, cached}, DriftUnknown},
		{"not seen", given{written}, DriftUnknown},
		{"with all its fields", given{written, cached}, DriftNone},
		{"with lost fields", given{written, cached, lostFields}, DriftSuspected},
		{"examined already", given{written, cached, lostFields, examined, retryDue}, DriftAsBefore},
		{"drifted, and examined already", given{written, cached, lostFields, examined, changed}, DriftAsBefore},
		{"drifted, and due for a retry", given{written, cached, lostFields, examined, changed, retryDue}, DriftSuspected},
		{"gone", given{written, cachedGone}, DriftSuspected},
		{"replaced", given{written, cachedOther}, DriftSuspected},
		{"a Job that was cleaned up", given{aJob, written, succeeded, lostFields, cachedGone}, DriftNone},
		{"with a field that is still ignored", given{written, cached, wasIgnored, ignoringData}, DriftNone},
		{"with a field that is no longer ignored", given{written, cached, wasIgnored}, DriftSuspected},
	} {
		equal(t, c.name, factsOf(c.facts...).CheckDrift(), c.want)
	}
}

func TestTheLabelComesBackEvenIfDriftIsOnlyReported(t *testing.T) {
	bare := parse("{}")
	equal(t, "reported", factsOf(reportingDrift).RestoresLabel(bare), true)
	equal(t, "repaired anyway", factsOf().RestoresLabel(bare), false)
	equal(t, "suspended", factsOf(reportingDrift, suspended).RestoresLabel(bare), false)
	equal(t, "still there", factsOf(reportingDrift).RestoresLabel(parse("metadata: {"+ours+marked+"}")), false)
}

func TestWhatLaterStepsWaitFor(t *testing.T) {
	const forHook = "waiting for the hook Job shop/a"
	for _, c := range []struct {
		name  string
		facts given
		want  string
	}{
		{"a CRD that is not written", given{aCRD}, ""},
		{"an object that is not written", given{asMain}, "waiting for the other objects to be applied"},
		{"an object that is not healthy", given{asMain, written, cachedUnready}, ""},
		{"a hook that is not written", given{asHook}, "waiting for the hook ConfigMap shop/a"},
		{"a hook that does not run", given{asHook, written}, ""},
		{"a hook that still runs", given{aJob, asHook, written, cachedUnready}, forHook},
		{"a hook that has failed", given{aJob, asHook, written, failed}, forHook},
		{"a hook that succeeded for an earlier revision", given{aJob, asHook, outdated, succeeded}, forHook},
		{"a hook that has succeeded", given{aJob, asHook, written, succeeded}, ""},
	} {
		equal(t, c.name, messageOf(factsOf(c.facts...).BlocksLaterSteps()), c.want)
	}
}

func messageOf(p *Problem) string {
	if p == nil {
		return ""
	}
	return p.Message
}

func TestOnlyTheJobThatWasWrittenGivesItsOutcome(t *testing.T) {
	const completed = "status: {conditions: [{type: Complete, status: 'True'}]}"
	f := factsOf(aJob, written)
	f.Cached = CachedOf(f.Key, parse("{metadata: {uid: ours}, "+completed+"}"))
	equal(t, "its own", f.Outcome(), statev1.Outcome_OUTCOME_SUCCEEDED)
	f.Cached = CachedOf(f.Key, parse("{metadata: {uid: other}, "+completed+"}"))
	equal(t, "another's", f.Outcome(), statev1.Outcome_OUTCOME_UNSPECIFIED)
}

func TestWhatIsWaitedForAndDiagnosed(t *testing.T) {
	equal(t, "a new CRD", factsOf(aCRD, written, cachedUnready).AwaitsEstablishment(), true)
	equal(t, "an established CRD", factsOf(aCRD, written, cached).AwaitsEstablishment(), false)
	equal(t, "another kind", factsOf(written, cachedUnready).AwaitsEstablishment(), false)

	equal(t, "an unready workload", factsOf(written, cachedUnready).NeedsDiagnosis(), true)
	equal(t, "one that is yet to be updated", factsOf(outdated, cachedUnready).NeedsDiagnosis(), false)
	equal(t, "a healthy one", factsOf(written, cached).NeedsDiagnosis(), false)
}

func TestMayPrune(t *testing.T) {
	for _, c := range []struct {
		name           string
		facts          PruneFacts
		allowed, retry bool
		postponed      string
	}{
		{name: "all is applied", facts: PruneFacts{Writable: true, Unwanted: 1}, allowed: true},
		{name: "no writes", facts: PruneFacts{Unwanted: 1, Reverted: true}},
		{name: "not all is applied", facts: PruneFacts{Writable: true, Unwanted: 1, Unfinished: true, Arriving: true}},
		{name: "nothing to prune", facts: PruneFacts{Writable: true, Arriving: true}},
		{name: "reverted", facts: PruneFacts{Writable: true, Unwanted: 1, Reverted: true, Unfinished: true, Arriving: true}, allowed: true},
		{
			name: "on trial", facts: PruneFacts{Writable: true, Unwanted: 1, OnTrial: true},
			postponed: "to be pruned, once the agent has reached the hub on a new connection",
		},
		{
			name: "another revision is arriving", facts: PruneFacts{Writable: true, Unwanted: 1, Arriving: true}, retry: true,
			postponed: "to be pruned, unless a revision that is on its way has it",
		},
	} {
		got := MayPrune(c.facts)
		equal(t, c.name, []any{got.Allowed, got.Retry, messageOf(got.Postponed)}, []any{c.allowed, c.retry, c.postponed})
	}
}

func TestWhatBlocksPruning(t *testing.T) {
	equal(t, "applied", factsOf(written, cachedUnready).BlocksPruning(), false)
	equal(t, "not written", factsOf(outdated, cached, reportingDrift).BlocksPruning(), true)
	equal(t, "gone", factsOf(written, cachedGone).BlocksPruning(), true)
	equal(t, "gone, which is only reported", factsOf(written, cachedGone, reportingDrift).BlocksPruning(), false)
}

func TestPruneOrder(t *testing.T) {
	namespace := &statev1.Entry{Kind: "Namespace"}
	secret := &statev1.Entry{Kind: "Secret"}
	operator := &statev1.Entry{Group: "apps", Kind: "Deployment"}
	widget := &statev1.Entry{Group: "example.com", Kind: "Widget"}
	webhook := &statev1.Entry{Group: "admissionregistration.k8s.io", Kind: "ValidatingWebhookConfiguration"}
	batch := func(entry *statev1.Entry, mustFinish bool) PruneBatch {
		return PruneBatch{Entries: []*statev1.Entry{entry}, MustFinish: mustFinish}
	}
	equal(t, "with an operator", PruneOrder([]*statev1.Entry{secret, widget, namespace, webhook, operator}), []PruneBatch{
		batch(webhook, false), batch(widget, true), batch(operator, false), batch(secret, false), batch(namespace, false),
	})
	equal(t, "without one", PruneOrder([]*statev1.Entry{secret, widget}), []PruneBatch{batch(widget, false), batch(secret, false)})
}

func TestDependents(t *testing.T) {
	widget := manifest.Key{Group: "example.com", Kind: "Widget", Namespace: "shop"}
	gadget := manifest.Key{Group: "example.com", Kind: "Gadget", Namespace: "other"}
	crd := parse("spec: {group: example.com, names: {kind: Widget}}")
	for _, owner := range []manifest.Key{factsOf(aNamespace).Key, factsOf(aCRD).Key} {
		isDependent := Dependents(owner, crd)
		equal(t, "the dependents of "+owner.String(), []bool{isDependent(widget), isDependent(gadget)}, []bool{true, false})
	}
	equal(t, "whether a ConfigMap has none", Dependents(factsOf().Key, crd) == nil, true)
}
