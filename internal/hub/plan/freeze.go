package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
)

// siteFreezeID stands for the freeze that is set in a cluster itself.
const siteFreezeID = -1

// Freeze is a freeze or a pin, ready to match.
type Freeze struct {
	*towlinev1.Freeze
	// ID tells it from an earlier freeze of the same name. A later freeze has a higher one.
	ID int64
	// Started says that its start has been applied to the assignments.
	Started bool

	pinnedUID string
	targets   Targets
	scope     Scope
	// message is what a delivery that waits for it says.
	message string
}

// CompileFreeze returns a stored freeze, ready to match.
func CompileFreeze(stored *storev1.Freeze) *Freeze {
	f := &Freeze{Freeze: stored.GetFreeze(), ID: stored.GetId(), Started: stored.GetStarted(), pinnedUID: stored.GetDistributionUid()}
	if targets, err := ParseTargets(f.GetTargets()); err == nil { // They were checked when they were stored.
		f.targets = targets
	}
	f.scope = ScopeOf(f.GetScope()).In(f.GetNamespaces())
	f.message = "it waits for " + f.Describe()
	return f
}

// siteFreeze returns the freeze that is set in a cluster itself.
func siteFreeze(site *towlinev1.SiteFreeze) *Freeze {
	message := "it waits for the freeze that is set in the cluster"
	if site.GetEndTime() != nil {
		message += ", until " + FormatTime(site.GetEndTime().AsTime())
	}
	if site.GetReason() != "" {
		message += ": " + site.GetReason()
	}
	return &Freeze{ID: siteFreezeID, message: message}
}

// FormatTime returns a freeze's start or end, as messages have it.
func FormatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// IsPin reports whether the freeze names a revision.
func (f *Freeze) IsPin() bool { return f.GetRevision() != 0 }

// Title returns "the freeze NAME" or "the pin NAME".
func (f *Freeze) Title() string {
	if f.IsPin() {
		return "the pin " + f.GetName()
	}
	return "the freeze " + f.GetName()
}

// Describe names the freeze, with its author, its end and its reason.
func (f *Freeze) Describe() string {
	title, end := f.Title(), "it is deleted"
	if f.IsPin() {
		title += fmt.Sprintf(" to revision %d", f.GetRevision())
	}
	if f.GetEndTime() != nil {
		end = FormatTime(f.GetEndTime().AsTime())
	}
	return fmt.Sprintf("%s, by %s, until %s: %s", title, f.GetAuthor(), end, f.GetReason())
}

// waitReason returns the reason of a delivery that waits for the freeze.
func (f *Freeze) waitReason() string {
	switch {
	case f.ID == siteFreezeID:
		return protocol.ReasonSiteFreeze
	case f.IsPin():
		return protocol.ReasonPinned
	}
	return protocol.ReasonFreeze
}

// IsFreezeReason reports whether a delivery with this reason waits for a freeze of any kind.
func IsFreezeReason(reason string) bool {
	return reason == protocol.ReasonFreeze || reason == protocol.ReasonPinned || reason == protocol.ReasonSiteFreeze
}

// EndedAt reports whether the freeze has ended by a time.
func (f *Freeze) EndedAt(now time.Time) bool {
	return f.GetEndTime() != nil && !now.Before(f.GetEndTime().AsTime())
}

// ActiveAt reports whether the freeze is in force at a time. One that has started stays so, also by a clock that is behind.
func (f *Freeze) ActiveAt(now time.Time) bool {
	return (f.Started || !now.Before(f.GetStartTime().AsTime())) && !f.EndedAt(now)
}

// Overlaps reports whether two freezes are ever in force at the same time.
func (f *Freeze) Overlaps(other *Freeze) bool {
	return !f.EndedAt(other.GetStartTime().AsTime()) && !other.EndedAt(f.GetStartTime().AsTime())
}

// Pins reports whether the freeze names a revision of the distribution with this UID.
func (f *Freeze) Pins(uid string) bool { return f.IsPin() && f.pinnedUID == uid }

// CoversCluster reports whether the freeze is for a cluster.
func (f *Freeze) CoversCluster(cluster Cluster) bool {
	return f.targets.Match(cluster) && f.scope.Has(cluster.Labels)
}

// CoversDistribution reports whether the freeze is for the distribution with this name and these namespaces.
func (f *Freeze) CoversDistribution(name string, namespaces protocol.Namespaces) bool {
	named := len(f.GetDistributions()) == 0 || slices.Contains(f.GetDistributions(), name)
	return named && f.scope.Namespaces().Covers(namespaces)
}

// oldestFirst sorts freezes by age, and drops repeats.
func oldestFirst(freezes []*Freeze) []*Freeze {
	slices.SortFunc(freezes, func(a, b *Freeze) int { return cmp.Compare(a.ID, b.ID) })
	return slices.Compact(freezes)
}
