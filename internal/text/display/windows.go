package display

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/window"
)

// Zone returns the time zone that a cluster goes by.
func Zone(cluster *towlinev1.Cluster) *time.Location {
	zone, err := time.LoadLocation(cluster.GetTimeZone())
	if err != nil {
		return time.UTC // The hub has checked the name, so only an older zone database lacks it.
	}
	return zone
}

// RolloutWindow says when a rollout may change clusters. It returns nothing if it always may.
func RolloutWindow(spec *towlinev1.RolloutSpec) string {
	if spec.GetClusterWindows() {
		return "each cluster's own"
	}
	return Window(spec.GetWindow())
}

// NextWindow says when the next of a cluster's own windows opens. It returns nothing if the cluster has none.
func NextWindow(cluster *towlinev1.Cluster) string {
	schedule, err := window.ParseAll(cluster.GetWindows())
	if err != nil || len(schedule) == 0 {
		return ""
	}
	now := time.Now().In(Zone(cluster))
	if schedule.Open(now) {
		return "open now"
	}
	return Exactly(timestamppb.New(schedule.Next(now)), now.Location())
}

// Pull returns how far a delivery's pre-pull has come, as in "3/4 images pulled". It returns nothing if there is none.
func Pull(d *towlinev1.Delivery) string {
	if d.GetPull().GetTotal() == 0 {
		return ""
	}
	return fmt.Sprintf("%d/%d images pulled", d.GetPull().GetPulled(), d.GetPull().GetTotal())
}

// DeliveryMessage returns a delivery's message, after the progress of its pre-pull.
func DeliveryMessage(d *towlinev1.Delivery) string {
	if pull := Pull(d); pull != "" && d.GetMessage() != "" {
		return pull + "; " + d.GetMessage()
	}
	return Pull(d) + d.GetMessage()
}
