package display

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/moment"
)

// Exactly returns a time in a zone, and how far off it is, as in "Fri 2030-11-29 18:00 CET (in 3d)".
func Exactly(t *timestamppb.Timestamp, zone *time.Location) string {
	if t == nil {
		return ""
	}
	return moment.Format(t.AsTime().In(zone)) + " (" + When(t) + ")"
}

// FreezeClusters says which clusters a freeze covers.
func FreezeClusters(f *towlinev1.Freeze) string {
	if f.GetScope() != "" && len(f.GetTargets().GetClusterNames()) == 0 {
		return Targets(f.GetTargets()) + " within " + f.GetScope()
	}
	return Targets(f.GetTargets())
}

// FreezeDistributions says which distributions a freeze covers, and for a pin at which revision.
func FreezeDistributions(f *towlinev1.Freeze) string {
	names := text.List(f.GetDistributions())
	switch {
	case f.GetRevision() != 0:
		return fmt.Sprintf("%s pinned to revision %d", names, f.GetRevision())
	case names == "" && len(f.GetNamespaces()) > 0:
		return "all within the namespaces " + text.List(f.GetNamespaces())
	}
	return cmp.Or(names, "all")
}

// FreezeEnd returns "until Fri 2030-11-29 18:00 CET (in 3d)", or "until it is deleted".
func FreezeEnd(f *towlinev1.Freeze, zone *time.Location) string {
	return "until " + cmp.Or(Exactly(f.GetEndTime(), zone), "it is deleted")
}

// SiteFreeze describes the freeze that is set in a cluster, with its end in the cluster's zone. It returns nothing if there is none.
func SiteFreeze(cluster *towlinev1.Cluster) string {
	f := cluster.GetStatus().GetSiteFreeze()
	if f == nil {
		return ""
	}
	words := "until " + Exactly(f.GetEndTime(), Zone(cluster))
	if f.GetProblem() != "" {
		words = "until its annotation is corrected or removed (" + f.GetProblem() + ")"
	}
	if f.GetReason() != "" {
		words += ": " + f.GetReason()
	}
	return words
}

// RevisionNote returns a revision's note, with what else is special about it: a restart, or freezes that it was let past.
func RevisionNote(r *towlinev1.Revision) string {
	var parts []string
	if r.GetRestart() && !strings.HasPrefix(r.GetNote(), "restart") {
		parts = append(parts, "restart")
	}
	if r.GetNote() != "" {
		parts = append(parts, r.GetNote())
	}
	if passed := r.GetPastFreezes(); len(passed) > 0 {
		parts = append(parts, "let past "+FreezeNames(passed))
	}
	return strings.Join(parts, "; ")
}

// FreezeNames returns "the freeze a", or "the freezes a, b".
func FreezeNames(names []string) string {
	if len(names) == 1 {
		return "the freeze " + names[0]
	}
	return "the freezes " + text.List(names)
}

// Thawed says what the end of a freeze lets go.
func Thawed(deliveries int32) string {
	switch deliveries {
	case 0:
		return "no delivery is let go"
	case 1:
		return "1 waiting delivery is let go"
	}
	return fmt.Sprintf("%d waiting deliveries are let go", deliveries)
}
