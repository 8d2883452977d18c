package display

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol"
	"github.com/towline-io/towline/internal/text"
)

// Count is how many clusters are in one state.
type Count struct {
	N    int32
	Word string
}

// Counts has no Count of zero, and the worst first.
type Counts []Count

func nonZero(counts ...Count) Counts {
	return slices.DeleteFunc(counts, func(c Count) bool { return c.N == 0 })
}

// String returns the counts as in "1 failed, 2 healthy".
func (counts Counts) String() string {
	parts := make([]string, len(counts))
	for i, c := range counts {
		parts[i] = fmt.Sprint(c.N, " ", c.Word)
	}
	return strings.Join(parts, ", ")
}

// Deliveries counts a distribution's deliveries, whichever revision they are about.
func Deliveries(s *towlinev1.DistributionStatus) Counts {
	return countDeliveries(s, func(c *towlinev1.DeliveryCount) string { return text.Words(c.GetSummary()) })
}

// DeliveriesByRevision is [Deliveries] that says which revision each count is about, unless that is the newest for all.
func DeliveriesByRevision(d *towlinev1.Distribution) Counts {
	aboutOlder := func(c *towlinev1.DeliveryCount) bool {
		return c.GetRevision() != 0 && c.GetRevision() != d.GetRevision()
	}
	if !slices.ContainsFunc(d.GetStatus().GetCounts(), aboutOlder) {
		return Deliveries(d.GetStatus())
	}
	return countDeliveries(d.GetStatus(), func(c *towlinev1.DeliveryCount) string {
		switch summary := c.GetSummary(); {
		case c.GetRevision() == 0 || summary >= towlinev1.DeliverySummary_DELIVERY_SUMMARY_NOT_READY: // It is not known what those have.
			return text.Words(summary)
		case summary == towlinev1.DeliverySummary_DELIVERY_SUMMARY_WAITING:
			return fmt.Sprint("waiting for revision ", c.GetRevision())
		default:
			return fmt.Sprint(text.Words(summary), " on revision ", c.GetRevision())
		}
	})
}

// countDeliveries adds up the hub's counts that come to the same words.
func countDeliveries(s *towlinev1.DistributionStatus, words func(*towlinev1.DeliveryCount) string) (counts Counts) {
	if len(s.GetCounts()) == 0 {
		return countsOfOlderHub(s)
	}
	for _, c := range s.GetCounts() {
		if last := len(counts) - 1; last >= 0 && counts[last].Word == words(c) {
			counts[last].N += c.GetCount()
		} else {
			counts = append(counts, Count{c.GetCount(), words(c)})
		}
	}
	return counts
}

func countsOfOlderHub(s *towlinev1.DistributionStatus) Counts {
	return nonZero(
		Count{s.GetFailed(), "failed"},
		Count{s.GetHeld(), "held"},
		Count{s.GetDrifted(), "drifted"},
		Count{s.GetWaiting(), "waiting"},
		Count{s.GetApplying(), "applying"},
		Count{s.GetProgressing(), "progressing"},
		Count{s.GetHealthy(), "healthy"},
		Count{s.GetRemoving(), "removing"},
		Count{s.GetNotReady(), "not ready"},
		Count{s.GetOffline(), "offline"},
	)
}

// skipWords has the reasons for leaving a cluster out of a wave that do not read well after a number.
var skipWords = map[string]string{protocol.ReasonFreeze: "frozen", protocol.ReasonSiteFreeze: "frozen on site"}

// Unpassed counts the clusters of a wave that have not passed.
func Unpassed(w *towlinev1.WaveStatus) Counts {
	counts := nonZero(
		Count{w.GetFailed(), "failed"},
		Count{w.GetSilent(), "silent"},
		Count{w.GetSoaking(), "soaking"},
		Count{w.GetDeploying(), "deploying"},
		Count{w.GetDeferred(), "deferred"},
		Count{w.GetWaiting(), "waiting"},
	)
	if len(w.GetSkipped()) == 0 { // An older hub does not tell them apart.
		return append(counts, nonZero(Count{w.GetOffline(), "offline"})...)
	}
	for _, skipped := range w.GetSkipped() {
		counts = append(counts, Count{skipped.GetCount(), cmp.Or(skipWords[skipped.GetReason()], separated(skipped.GetReason()))})
	}
	return counts
}
