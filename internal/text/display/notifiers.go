package display

import (
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
)

// NotifierReason returns a reason as users write it: "ReleaseFailed".
func NotifierReason(reason towlinev1.NotifierReason) string { return Joined(text.Words(reason)) }

// NotifierReasons returns what a notifier tells of.
func NotifierReasons(notifier *towlinev1.Notifier) (reasons []string) {
	for _, reason := range notifier.GetReasons() {
		reasons = append(reasons, NotifierReason(reason))
	}
	return reasons
}

// OfflineAfter returns how long a cluster must be offline for a notifier: "5m", and not "5m0s".
func OfflineAfter(notifier *towlinev1.Notifier) string {
	exact := notifier.GetOfflineAfter().AsDuration().String()
	return strings.Replace(strings.Replace(exact, "m0s", "m", 1), "h0m", "h", 1)
}
