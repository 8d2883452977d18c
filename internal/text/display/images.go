package display

import (
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// ImageNote returns what a user must know beside an image's state, as in "offline, last seen 3h ago; only in hooks".
func ImageNote(image *towlinev1.Image) string {
	var notes []string
	switch {
	case image.GetLastSeenTime() != nil:
		notes = append(notes, "offline, last seen "+When(image.GetLastSeenTime()))
	case image.GetOffline():
		notes = append(notes, "offline")
	case image.GetStale():
		notes = append(notes, "last known, since the cluster's API does not answer")
	}
	if image.GetHook() {
		notes = append(notes, "only in hooks")
	}
	if image.GetMessage() != "" {
		notes = append(notes, image.GetMessage())
	}
	return strings.Join(notes, "; ")
}
