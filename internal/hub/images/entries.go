package images

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

// Why a cluster's images are unknown.
const (
	whyHeld        = "the delivery is Held, so the hub does not know what the cluster runs"
	whyRestored    = "the hub was restored from a backup, and has not heard since what the cluster runs"
	whyUnrecorded  = "the cluster may still run an earlier revision, of which the hub has no exact record"
	whyUnreadable  = "you cannot read the distribution, and so not its images; ask an admin"
	whyInherited   = "the cluster may still run an earlier distribution of this name, which you cannot read"
	whyPlaceholder = "the hub does not know what the placeholder stood for on this cluster"
)

// entries is those of one delivery, by image. The one for all that is unknown has no image.
type entries map[string]*towlinev1.Image

// entriesOf returns what the search finds on one delivery, in order of image.
func (l *listing) entriesOf(ctx context.Context, distribution string, on store.RunningOn, rights rights) ([]*towlinev1.Image, error) {
	found := entries{}
	running := plan.RunningOf(on.Assignment)
	if why := whyUnknown(on.Assignment, running, rights); why != "" {
		found.addUnknown(why)
	}
	if !rights.readable {
		return found.sorted(distribution, on), nil
	}
	for _, content := range running.GetContents() {
		if rights.onlyUID != "" && (content.GetInherited() || rights.onlyUID != on.Delivery.GetDistributionUid()) {
			found.addUnknown(whyInherited)
			continue
		}
		matched, err := l.match(ctx, distribution, content)
		if err != nil {
			return nil, err
		}
		found.add(matched, stateOf(on.Assignment, content), content.GetRevision())
	}
	return found.sorted(distribution, on), nil
}

// whyUnknown returns why a cluster may run more than the contents that the user is told of, if it may.
func whyUnknown(a *plan.Assignment, running *storev1.Running, rights rights) string {
	switch {
	case !rights.readable:
		return whyUnreadable
	case a.Held != nil:
		return whyHeld
	case a.Restored:
		return whyRestored
	case running.GetUnknown():
		return whyUnrecorded
	}
	return ""
}

func stateOf(a *plan.Assignment, content *storev1.RunningContent) towlinev1.ImageState {
	switch {
	case a.Delivery.GetState() == towlinev1.DeliveryState_DELIVERY_STATE_REMOVING:
		return towlinev1.ImageState_IMAGE_STATE_REMOVING
	case content.GetApplied():
		return towlinev1.ImageState_IMAGE_STATE_APPLIED
	}
	return towlinev1.ImageState_IMAGE_STATE_POSSIBLE
}

func (e entries) addUnknown(why string) {
	if e[""] == nil {
		e[""] = &towlinev1.Image{State: towlinev1.ImageState_IMAGE_STATE_UNKNOWN, Message: why}
	}
}

// add adds the images of one content. Of several that have an image, the applied one counts, or else the newest.
func (e entries) add(found *catalog, state towlinev1.ImageState, revision int64) {
	if found.incomplete != "" {
		e.addUnknown(found.incomplete)
	}
	for _, u := range found.uses {
		if e[u.image].GetState() != towlinev1.ImageState_IMAGE_STATE_APPLIED {
			e[u.image] = newEntry(u, state, revision)
		}
	}
}

func newEntry(u use, state towlinev1.ImageState, revision int64) *towlinev1.Image {
	entry := &towlinev1.Image{Image: u.image, State: state, Revision: revision, Objects: u.objects, Hook: u.hook}
	switch {
	case hasPlaceholder(u.image):
		entry.State = towlinev1.ImageState_IMAGE_STATE_UNKNOWN
		entry.Message = whyPlaceholder
	case u.agentTag:
		entry.Message = "the agent takes this tag from the repository that it was installed from"
	default:
		entry.FullName = fullName(u.image)
	}
	return entry
}

// sorted returns the entries in order, each with the delivery that it is about.
func (e entries) sorted(distribution string, on store.RunningOn) (list []*towlinev1.Image) {
	for _, image := range slices.Sorted(maps.Keys(e)) {
		entry := e[image]
		entry.Distribution = distribution
		entry.Cluster = on.Cluster
		entry.Offline = on.Link != store.LinkOnline
		entry.Stale = entry.GetOffline() || on.APIDown
		if entry.GetOffline() && !on.LastSeen.IsZero() {
			entry.LastSeenTime = timestamppb.New(on.LastSeen)
		}
		list = append(list, entry)
	}
	return list
}
