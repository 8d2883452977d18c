package decide

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
)

// This file says what an assignment means for each Helm release in it: an install, an upgrade, a rollback, a deletion or nothing.

const (
	opUndecided     = statev1.Operation_OPERATION_UNSPECIFIED
	opNone          = statev1.Operation_OPERATION_NONE
	opInstall       = statev1.Operation_OPERATION_INSTALL
	opFinishInstall = statev1.Operation_OPERATION_FINISH_INSTALL
	opUpgrade       = statev1.Operation_OPERATION_UPGRADE
	opRollback      = statev1.Operation_OPERATION_ROLLBACK
	opDelete        = statev1.Operation_OPERATION_DELETE

	installUnknown  = statev1.Installation_INSTALLATION_UNSPECIFIED
	installBegun    = statev1.Installation_INSTALLATION_BEGUN
	installPrepared = statev1.Installation_INSTALLATION_PREPARED
	installComplete = statev1.Installation_INSTALLATION_COMPLETE
)

// HooksAfter returns the record of hooks as it is to be stored with the next assignment, or nil if there is nothing to record.
// entries is the inventory so far.
func HooksAfter(record *statev1.Hooks, current, next Current, entries []*statev1.Entry) *statev1.Hooks {
	record = proto.CloneOf(record)
	if current.isOnlyRestartedBy(next.Assignment) && current.sharesReleasesWith(next.Assignment) && record != nil {
		return keptThroughRestart(record)
	}
	after := &statev1.Hooks{Spent: record.GetSpent()}
	held := map[string]*statev1.Release{}
	if current.sharesReleasesWith(next.Assignment) {
		for _, release := range record.GetReleases() {
			held[release.GetName()] = release
		}
	}
	orphaned := current.ReleasedBy(next.Assignment)
	for _, name := range next.Revision.releasesWithHooks() {
		release := nextRelease(name, held[name], next)
		if held[name] == nil && current.hasRunAsSteps(name, next, entries) {
			release.Operation = opNone
			release.Installation = installComplete
		}
		notOurs := orphaned || neverBegan(held[name]) && !current.ownsPartOf(name, entries)
		if release.GetOperation() == opDelete && notOurs {
			release.Operation = opNone // Its delete hooks would uninstall what is somebody else's.
		}
		after.Releases = append(after.Releases, release)
	}
	for _, release := range record.GetReleases() {
		leftRunning := orphaned && release.GetOperation() != opDelete
		if !leftRunning && !slices.Contains(after.GetReleases(), release) {
			after.Spent = append(after.Spent, abandon(release, next.Reverted != "")...)
		}
	}
	hooks := next.Revision.HooksByKey(protocol.HoldOf(next.Assignment))
	after.Generated = slices.DeleteFunc(record.GetGenerated(), func(entry *statev1.Entry) bool { return hooks[KeyOf(entry)] == nil })
	if proto.Size(after) == 0 {
		return nil
	}
	return after
}

// keptThroughRestart returns the record of hooks after a restart, which runs none. It does not even try a failed one again.
func keptThroughRestart(record *statev1.Hooks) *statev1.Hooks {
	for _, release := range record.GetReleases() {
		for _, run := range release.GetRuns() {
			run.Added = false // It is not the next assignment's doing.
		}
	}
	return record
}

// sharesReleasesWith reports whether a release in the next assignment is the one that has its name now.
// As under Helm, one in another namespace is another release.
func (c Current) sharesReleasesWith(next *agentv1.Assignment) bool {
	sameNamespace := namespaceOf(c.Assignment) == namespaceOf(next)
	return sameNamespace && c.Assignment.GetUid() == next.GetUid() && !c.ReleasedBy(next)
}

func namespaceOf(assignment *agentv1.Assignment) string {
	return cmp.Or(protocol.HoldOf(assignment).GetNamespace(), metav1.NamespaceDefault)
}

// neverBegan reports whether a record says that nothing has been done for its release, as when its objects are somebody else's.
func neverBegan(release *statev1.Release) bool {
	return release != nil && release.GetInstallation() == installUnknown && release.GetOperation() != opDelete
}

// ownsPartOf reports whether an inventory has an object of a release. Namespaces and CRDs do not count, since they precede any hook.
func (c Current) ownsPartOf(name string, entries []*statev1.Entry) bool {
	wanted := c.Revision.Wanted(c.Assignment.GetHold())
	return slices.ContainsFunc(entries, func(entry *statev1.Entry) bool {
		key := KeyOf(entry)
		return wanted[key] != nil && wanted[key].Release == name && key.Phase() != manifest.PhaseFoundation
	})
}

// nextRelease returns a release's record under the next assignment. That is held itself if its operation goes on.
func nextRelease(name string, held *statev1.Release, next Current) *statev1.Release {
	stamp := next.Assignment.GetStamp()
	number := next.Revision.releaseRevision(name)
	release := &statev1.Release{
		Name:            name,
		Digest:          next.releaseDigest(name),
		Revision:        number,
		HighestRevision: max(number, held.GetHighestRevision()),
		Installation:    held.GetInstallation(),
		Attempt:         fmt.Sprintf("%x-%d", stamp.GetEpoch(), stamp.GetCounter()),
	}
	deleting := next.Assignment.GetRemove() != nil
	unchanged := held != nil && bytes.Equal(held.GetDigest(), release.GetDigest()) && deleting == (held.GetOperation() == opDelete)

	switch {
	case next.Reverted != "":
		release.Operation = opNone
		plan := next.Revision.PlanHooks(held)
		if release.GetInstallation() != installComplete || unchanged && NextHookIn(held, plan) < len(plan) {
			release.Digest = nil // The next assignment runs what is outstanding, whatever it has.
		}
	case unchanged:
		for _, run := range held.GetRuns() {
			run.Added = false // It is not the next assignment's doing.
		}
		retryFailedEvent(held, release.GetAttempt())
		return held
	case deleting:
		release.Operation = opDelete
		release.Installation = installUnknown
	case held.GetInstallation() == installUnknown:
		release.Operation = opUndecided
	case held.GetInstallation() == installBegun:
		release.Operation = opInstall
	case held.GetInstallation() == installPrepared:
		release.Operation = opFinishInstall
	case goesBack(held, number, next.Assignment.GetTerms()):
		release.Operation = opRollback
	default:
		release.Operation = opUpgrade
	}
	return release
}

// goesBack reports whether it is a rollback to go to a revision of a release. One that the cluster has never had is an upgrade there.
func goesBack(held *statev1.Release, number int64, terms *agentv1.Terms) bool {
	if number > 0 && number < held.GetRevision() {
		return true
	}
	return terms.GetReleaseAdopted() && number <= held.GetHighestRevision()
}

// retryFailedEvent has the hooks of an event run again from the first, if one of them has failed.
func retryFailedEvent(release *statev1.Release, attempt string) {
	at := slices.IndexFunc(release.GetRuns(), hasFailed)
	if at < 0 {
		return
	}
	event := release.GetRuns()[at].GetEvent()
	release.Runs = slices.DeleteFunc(release.GetRuns(), func(run *statev1.HookRun) bool { return run.GetEvent() == event })
	release.Attempt = attempt
}

func hasFailed(run *statev1.HookRun) bool { return outcomeOf(run) == outcomeFailed }

// abandon returns the objects to delete for an operation that another one replaces. It ends as under Helm when the time is up.
// A revert also takes back whatever else the hooks have added, since that may be what has cut the cluster off.
func abandon(release *statev1.Release, reverting bool) []*statev1.Entry {
	if reverting {
		for _, run := range release.GetRuns() {
			if run.GetAdded() {
				run.DeleteIfSucceeded = true
				run.DeleteIfFailed = true
			}
		}
	}
	return takeSpent(release)
}

// releasesWithHooks returns the names of the releases that have hooks, in the order in which those run.
func (r Revision) releasesWithHooks() []string {
	var names []string
	for _, hook := range r.Hooks {
		names = append(names, hook.Release)
	}
	return slices.Compact(names)
}

// releaseRevision returns the .Release.Revision that a release's hooks were rendered with, or zero.
func (r Revision) releaseRevision(name string) (number int64) {
	for _, hook := range r.Hooks {
		if hook.Release == name {
			number = max(number, int64(hook.Hook.Revision))
		}
	}
	return number
}

// releaseDigest sums up a release's objects and hooks, as they are on this cluster.
func (c Current) releaseDigest(name string) []byte {
	sum := sha256.New()
	sum.Write([]byte(protocol.HoldOf(c.Assignment).GetNamespace()))
	for _, o := range slices.Concat(c.Revision.Objects, c.Revision.Hooks) {
		if o.Release == name {
			sum.Write(o.digest)
		}
	}
	return sum.Sum(nil)[:16]
}

// hasRunAsSteps reports whether an agent that knew no events has applied the very content of the next assignment,
// and with it a release's hooks.
func (c Current) hasRunAsSteps(name string, next Current, entries []*statev1.Entry) bool {
	was, is := c.Assignment.GetHold(), next.Assignment.GetHold()
	sameContent := was != nil && bytes.Equal(was.GetContent(), is.GetContent()) && was.GetNamespace() == is.GetNamespace()
	if !sameContent || c.Reverted != "" || c.Revision.Content.GetHooksApart() || c.ReleasedBy(next.Assignment) {
		return false
	}
	byKey := map[manifest.Key]*statev1.Entry{}
	for _, entry := range entries {
		byKey[KeyOf(entry)] = entry
	}
	all := slices.Concat(next.Revision.Objects, next.Revision.Hooks)
	return !slices.ContainsFunc(c.Revision.Objects, func(o *Object) bool {
		if o.Release != name {
			return false
		}
		changed := !slices.ContainsFunc(all, func(other *Object) bool { return bytes.Equal(other.digest, o.digest) })
		return changed || o.RunsToEnd() && byKey[o.KeyIn(was, true)].GetOutcome() != outcomeSucceeded
	})
}

// WithoutHooks returns an inventory without the objects that a revision has as install or upgrade hooks only.
// An earlier revision applied those as steps. From now on they are not pruned, and go by their delete policy.
func WithoutHooks(entries []*statev1.Entry, next Current) []*statev1.Entry {
	hold := next.Assignment.GetHold()
	if hold == nil || len(next.Revision.Hooks) == 0 {
		return entries
	}
	wanted, hooks := next.Revision.Wanted(hold), next.Revision.HooksByKey(hold)
	return slices.DeleteFunc(slices.Clone(entries), func(entry *statev1.Entry) bool {
		key := KeyOf(entry)
		return wanted[key] == nil && slices.ContainsFunc(hooks[key], func(o *Object) bool { return o.Hook.HasStep })
	})
}

// HooksByKey returns the hooks under both of the keys that each may turn out to have.
func (r Revision) HooksByKey(hold *agentv1.Hold) map[manifest.Key][]*Object {
	hooks := map[manifest.Key][]*Object{}
	for _, o := range r.Hooks {
		for _, key := range []manifest.Key{o.KeyIn(hold, true), o.KeyIn(hold, false)} {
			hooks[key] = append(hooks[key], o)
		}
	}
	return hooks
}

// IsUndecided reports whether only the cluster can say if a release is to be installed or upgraded.
func IsUndecided(release *statev1.Release) bool { return release.GetOperation() == opUndecided }

// ShowsRelease reports whether an object of a release shows that the release is on the cluster already, or returns why
// no hook may run. It needs Claim and Live. What a deletion or a hook leaves behind shows nothing.
func (f Facts) ShowsRelease() (bool, *Problem) {
	if f.Key.Phase() == manifest.PhaseFoundation {
		return false, nil // It is applied before any hook.
	}
	if f.Entry.GetUid() != "" {
		return true, nil
	}
	f.Problem = nil
	f.EarlierStep = nil
	action := Next(f)
	if action.Problem != nil || f.Live.Object == nil {
		return false, action.Problem
	}
	leftBehind := f.isLeftByHook() || f.wasKeptByTowline() && !f.isInherited()
	return !leftBehind, nil
}

// SetOperation records what is done with a release of which the agent has no record.
func SetOperation(release *statev1.Release, isThere, goingBack bool) {
	release.Installation = installComplete
	switch {
	case !isThere:
		release.Operation = opInstall
		release.Installation = installBegun
	case goingBack:
		release.Operation = opRollback
	default:
		release.Operation = opUpgrade
	}
}

// NoteInstallation records how far a release's install has come, and reports whether that has changed.
// written says that all of its objects have been written.
func NoteInstallation(release *statev1.Release, plan []PlannedHook, written bool) bool {
	if release.GetOperation() != opInstall && release.GetOperation() != opFinishInstall {
		return false
	}
	reached := release.GetInstallation()
	next := NextHookIn(release, plan)
	switch {
	case next == len(plan) && written:
		reached = installComplete
	case next == len(plan) || !plan[next].Event.IsPre():
		reached = max(reached, installPrepared)
	}
	changed := reached != release.GetInstallation()
	release.Installation = reached
	return changed
}

// RemovalWithHooks returns a removal that runs delete hooks, as it is stored, with the content that has those hooks.
// They are those of the revision that the cluster holds, as under Helm. fetch says that the content must come from the hub,
// since an agent that knew no delete hooks has stored that revision.
func (c Current) RemovalWithHooks(removal *agentv1.Assignment) (_ *agentv1.Assignment, _ *statev1.Content, fetch bool) {
	held := c.Revision.Content
	if c.Assignment.GetHold() != nil && !held.GetHooksApart() && removal.GetRemove().GetHold() != nil {
		return removal, nil, true
	}
	removal = proto.CloneOf(removal)
	removal.GetRemove().Hold = protocol.HoldOf(c.Assignment)
	return removal, &statev1.Content{Hooks: held.GetHooks(), Secrets: held.GetSecrets()}, false
}
