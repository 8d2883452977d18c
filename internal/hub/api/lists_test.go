package api_test

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/text"
)

func addSevenClusters(h *hubtest.Hub) {
	for i := range 7 {
		h.AddCluster(fmt.Sprint("c", i), fmt.Sprint("odd=", i%2))
	}
}

func TestAPageHasOnlyWhatMatchesAndLeadsToTheNext(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		addSevenClusters(h)
		req := &towlinev1.ListClustersRequest{LabelSelector: "odd=0", PageSize: 3}
		first, err := h.ListClusters(t.Context(), req)
		hubtest.Check(t, err)
		hubtest.EqualList(t, hubtest.Map(first.GetClusters(), (*towlinev1.Cluster).GetName), "c0", "c2", "c4")

		req.PageToken = first.GetNextPageToken()
		last, err := h.ListClusters(t.Context(), req)
		hubtest.Check(t, err)
		hubtest.EqualList(t, hubtest.Map(last.GetClusters(), (*towlinev1.Cluster).GetName), "c6")
		hubtest.Equal(t, last.GetNextPageToken(), "")
	})
}

func TestPagesOfDeliveriesRunAcrossDistributions(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		addSevenClusters(h)
		h.Apply(hubtest.Distribution("a", "1"))
		h.Apply(hubtest.Distribution("b", "1"))

		req := &towlinev1.ListDeliveriesRequest{PageSize: 2, ClusterSelector: "odd=1"}
		deliveries, err := seq.Collect(seq.Pages(t.Context(), h.ListDeliveries, req, (*towlinev1.ListDeliveriesResponse).GetDeliveries), 0)
		hubtest.Check(t, err)
		name := func(d *towlinev1.Delivery) string { return d.GetDistribution() + "/" + d.GetCluster() }
		hubtest.EqualList(t, hubtest.Map(deliveries, name), "a/c1", "a/c3", "a/c5", "b/c1", "b/c3", "b/c5")
	})
}

func TestABadListRequestNamesItsField(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		_, err := h.ListClusters(t.Context(), &towlinev1.ListClustersRequest{LabelSelector: "a=("})
		hubtest.Invalid(t, err, "label_selector", "not valid", "write it as")
		_, err = h.ListClusters(t.Context(), &towlinev1.ListClustersRequest{PageToken: "*"})
		hubtest.Invalid(t, err, "page_token", "the page token is not valid")
		_, err = h.ListClusters(t.Context(), &towlinev1.ListClustersRequest{PageSize: -1})
		hubtest.Invalid(t, err, "page_size", "cannot be negative")
		_, err = h.ListDeliveries(t.Context(), &towlinev1.ListDeliveriesRequest{States: []towlinev1.DeliveryState{99}})
		hubtest.Invalid(t, err, "states", "99 is not the state of a delivery")
	})
}

func TestAWatchSendsWhatThereIsAndThenEachChange(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.AddCluster("a", "env=prod")
		watch := hubtest.Follow(h.WatchClusters(t.Context(), &towlinev1.WatchClustersRequest{LabelSelector: "env=prod"}))
		updates := func() []string {
			h.Settle()
			return hubtest.Map(watch.Take(), func(update *towlinev1.WatchClustersResponse) string {
				return text.Word(update.GetType()) + " " + update.GetCluster().GetName()
			})
		}
		hubtest.EqualList(t, updates(), "put a", "synced ")

		h.AddCluster("b", "env=prod")
		h.AddCluster("c", "env=test")
		hubtest.EqualList(t, updates(), "put b")

		h.Label("b", "env=test")
		hubtest.EqualList(t, updates(), "deleted b")
	})
}

func TestAFieldThatTheHubDoesNotKnowIsRefused(t *testing.T) {
	hubtest.Run(t, func(t *testing.T, h *hubtest.Hub) {
		h.Apply(hubtest.Distribution("a", "1"))
		fromNewerClient := &towlinev1.DeleteDistributionRequest{Name: "a"}
		fromNewerClient.ProtoReflect().SetUnknown([]byte{0xf8, 0x07, 1}) // Field 127, set to true.
		_, err := h.DeleteDistribution(t.Context(), fromNewerClient)
		hubtest.Refused(t, err, codes.InvalidArgument)
		hubtest.EqualList(t, h.DistributionNames(), "a")
	})
}
