package decide

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
	statev1 "github.com/towline-io/towline/gen/towline/state/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// This file has the rules of a freeze on site, which somebody sets as an annotation on the agent's namespace.

const (
	freezeUntilAnnotation  = "towline.io/freeze-until"
	freezeReasonAnnotation = "towline.io/freeze-reason"

	// maxFreezeReason is the most bytes of a reason that are reported.
	maxFreezeReason = 256
	// maxEarlierHolds is how many holds are remembered as ones to go back to.
	maxEarlierHolds = 4
)

var (
	// freezeTime matches a date, perhaps a time of day, and the rest, which is the zone.
	freezeTime = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d?:\d\d)(:\d\d(?:\.\d+)?)?)? *(.*)$`)
	// lastZone is where each time comes last. A time with no zone is read in it, so that the freeze ends early nowhere.
	lastZone = time.FixedZone("", -12*60*60)
	// endOfTime is the last second that a timestamp can have.
	endOfTime = time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC)
)

// ZoneLoader finds a time zone by its IANA name, as [time.LoadLocation] does.
type ZoneLoader func(name string) (*time.Location, error)

// ReadSiteFreeze returns the freeze that a namespace's annotations set, or nil. It may have ended.
func ReadSiteFreeze(annotations map[string]string, loadZone ZoneLoader) *towlinev1.SiteFreeze {
	until, isSet := annotations[freezeUntilAnnotation]
	if !isSet {
		return nil
	}
	freeze := &towlinev1.SiteFreeze{Reason: text.Clip(annotations[freezeReasonAnnotation], maxFreezeReason)}
	end, ok := parseFreezeEnd(strings.TrimSpace(until), loadZone)
	if !ok {
		const format = `%s is %.40q, which is not a time such as "2026-11-30T18:00:00+01:00" or "2026-11-30 18:00 Europe/Berlin"`
		freeze.Problem = fmt.Sprintf(format, freezeUntilAnnotation, until)
		return freeze
	}
	if end.After(endOfTime) {
		end = endOfTime
	}
	freeze.EndTime = timestamppb.New(end)
	return freeze
}

// parseFreezeEnd reads a time. A date alone stands for the end of that day.
func parseFreezeEnd(until string, loadZone ZoneLoader) (_ time.Time, ok bool) {
	parts := freezeTime.FindStringSubmatch(until)
	if parts == nil {
		return time.Time{}, false
	}
	date, clock, seconds := parts[1], parts[2], parts[3]
	zone, ok := parseZone(parts[4], loadZone)
	if !ok {
		return time.Time{}, false
	}
	if clock == "" || clock == "24:00" && seconds == "" {
		day, err := time.Parse(time.DateOnly, date)
		return time.Date(day.Year(), day.Month(), day.Day()+1, 0, 0, 0, 0, zone), err == nil
	}
	if seconds == "" {
		seconds = ":00"
	}
	end, err := time.ParseInLocation(time.DateTime, date+" "+clock+seconds, zone)
	return end, err == nil
}

// parseZone reads an offset from UTC, or an IANA name.
func parseZone(name string, loadZone ZoneLoader) (_ *time.Location, ok bool) {
	switch name {
	case "":
		return lastZone, true
	case "Local":
		return nil, false // Go would take it for the zone of the agent's container.
	}
	for _, layout := range []string{"Z07:00", "Z0700", "Z07"} {
		if at, err := time.Parse(layout, strings.ToUpper(name)); err == nil {
			_, offset := at.Zone()
			return time.FixedZone("", offset), true
		}
	}
	zone, err := loadZone(name)
	return zone, err == nil
}

// InForce returns a freeze if it has not ended at a time, and otherwise nil.
func InForce(freeze *towlinev1.SiteFreeze, now time.Time) *towlinev1.SiteFreeze {
	if end := freeze.GetEndTime(); end != nil && !now.Before(end.AsTime()) {
		return nil
	}
	return freeze
}

// frozenOnSite returns why an assignment waits for a freeze.
func frozenOnSite(freeze *towlinev1.SiteFreeze) *Problem {
	message := "the cluster is frozen on site until " + freeze.GetEndTime().AsTime().Format("2 Jan 2006 at 15:04, UTC")
	if freeze.GetProblem() != "" {
		message = "the cluster is frozen on site until its annotation is corrected: " + freeze.GetProblem()
	} else if freeze.GetReason() != "" {
		message += ": " + freeze.GetReason()
	}
	return &Problem{Reason: protocol.ReasonSiteFreeze, Message: message, Deferred: true}
}

// frozenError ends a take that a freeze has overtaken.
type frozenError struct{ problem *Problem }

func (e frozenError) Error() string { return e.problem.Message }

// CheckSiteFreeze returns an error for [AfterFailedTake], if the assignment must wait for the freeze on site after all.
func (f OfferFacts) CheckSiteFreeze() error {
	if f.waitsForSiteFreeze() {
		return frozenError{frozenOnSite(f.SiteFreeze)}
	}
	return nil
}

// waitsForSiteFreeze reports whether a freeze on site is what keeps the assignment from being taken.
func (f OfferFacts) waitsForSiteFreeze() bool {
	switch {
	case f.SiteFreeze == nil, f.isStale():
		return false
	case f.Current.Assignment == nil && f.Offered.GetRemove() != nil:
		return false // There is nothing to remove.
	case f.Current.has(f.Offered.GetHold()):
		return !f.Current.keepsOwnership(f.Offered) || hasFailedHook(f.Hooks) // Taking it would run that hook again.
	case f.Offered.GetTerms().GetWithheld():
		return false // It waits for its wave.
	}
	return !f.goesBackFromFailure()
}

// keepsOwnership reports whether the next assignment is of the same distribution, with a right to the same objects.
func (c Current) keepsOwnership(next *agentv1.Assignment) bool {
	namespaces := protocol.Namespaces(next.GetNamespaces())
	sameReach := namespaces.Covers(c.Namespaces()) && c.Namespaces().Covers(namespaces)
	takesBack := next.GetTakeBack() && !c.Assignment.GetTakeBack()
	return c.isContinuedBy(next) && !c.ReleasedBy(next) && sameReach && !takesBack
}

func hasFailedHook(hooks *statev1.Hooks) bool {
	return slices.ContainsFunc(hooks.GetReleases(), func(release *statev1.Release) bool {
		return slices.ContainsFunc(release.GetRuns(), hasFailed)
	})
}

// goesBackFromFailure reports whether the assignment is a rollback for which the agent need not take the hub's word.
// The agent sees the failure itself, and has had the very hold before.
func (f OfferFacts) goesBackFromFailure() bool {
	hold := f.Offered.GetHold()
	if !f.Failing || hold == nil || !f.Offered.GetTerms().GetRollback() {
		return false
	}
	if !f.Current.keepsOwnership(f.Offered) || hold.GetRestarts() > f.Current.Restarts {
		return false
	}
	// An undo keeps the newest settings. Those that the cluster has yet to take could overwrite what was done on site.
	digest := digestOfHold(hold)
	keepsSettings := bytes.Equal(digestOfSettings(hold), digestOfSettings(f.Current.Assignment.GetHold()))
	if keepsSettings {
		digest = digestOfObjects(hold)
	}
	return slices.ContainsFunc(f.Current.EarlierHolds, func(earlier []byte) bool { return bytes.HasPrefix(earlier, digest) })
}

// IsFailing reports whether the status of a revision tells of a failure, or of an obstacle such as ImagePullBackOff.
func IsFailing(status *agentv1.HoldingStatus) bool {
	switch status.GetState() {
	case towlinev1.DeliveryState_DELIVERY_STATE_FAILED:
		return true
	case towlinev1.DeliveryState_DELIVERY_STATE_APPLYING, towlinev1.DeliveryState_DELIVERY_STATE_PROGRESSING:
		return slices.ContainsFunc(status.GetProblems(), func(o *towlinev1.ObjectStatus) bool {
			return o.GetState() == objectProgressing && !protocol.IsRoutine(o.GetReason())
		})
	default:
		return false
	}
}

// EarlierHoldsAfter returns the holds that the distribution has had, once it has taken the next assignment.
func (c Current) EarlierHoldsAfter(next *agentv1.Assignment) [][]byte {
	hold := c.Assignment.GetHold()
	switch {
	case hold == nil, next.GetUid() != c.Assignment.GetUid(), c.ReleasedBy(next):
		return nil
	case c.Reverted != "":
		return c.EarlierHolds // The hold that it went back to is among them.
	}
	others := slices.DeleteFunc(slices.Clone(c.EarlierHolds), isDigestOf(hold))
	earlier := slices.Insert(others, 0, digestOfHold(hold))
	return earlier[:min(len(earlier), maxEarlierHolds)]
}

func isDigestOf(hold *agentv1.Hold) func([]byte) bool {
	digest := digestOfHold(hold)
	return func(other []byte) bool { return bytes.Equal(other, digest) }
}

// digestOfHold is the digest of a hold's objects, followed by that of its settings.
func digestOfHold(hold *agentv1.Hold) []byte {
	return slices.Concat(digestOfObjects(hold), digestOfSettings(hold))
}

// digestOfObjects sums up what decides a hold's objects.
func digestOfObjects(hold *agentv1.Hold) []byte {
	return digestOfFields(&agentv1.Hold{
		Content:    hold.GetContent(),
		Namespace:  hold.GetNamespace(),
		Substitute: hold.GetSubstitute(),
		Values:     hold.GetValues(),
		Secrets:    hold.GetSecrets(),
	})
}

// digestOfSettings sums up what a hold may overwrite.
func digestOfSettings(hold *agentv1.Hold) []byte {
	return digestOfFields(&agentv1.Hold{Adopt: hold.GetAdopt(), Drift: hold.GetDrift()})
}

func digestOfFields(fields *agentv1.Hold) []byte {
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(fields) // It came from a message.
	return shortDigest(data)
}

// RefuseSiteFreeze returns why a manifest may not be written, if it would set the freeze on site.
// Drift repair would then undo whatever somebody in the cluster does about the freeze.
func RefuseSiteFreeze(key manifest.Key, want map[string]any, agentNamespace string) *Problem {
	_, isSet, _ := unstructured.NestedFieldNoCopy(want, "metadata", "annotations", freezeUntilAnnotation)
	if !isSet || !key.IsNamespace() || key.Name != agentNamespace {
		return nil
	}
	return Refusal("Forbidden", "only somebody in the cluster may set "+freezeUntilAnnotation+
		"; take it out of the manifest, and use `towline create freeze`")
}
