package notify_test

import (
	"net/http"
	"testing"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/hubtest"
)

func TestAClusterIsToldOfOnceItHasBeenOfflineForLongEnough(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		patient := listen(t, h, "patient", "{offlineAfter: 7200s}")
		agent := h.Join("shop-1")
		for range 3 {
			agent.Disconnect()
			h.Advance(4 * time.Minute)
			agent.Connect()
		}
		r.gets()

		agent.Disconnect()
		h.Advance(5*time.Minute + 15*time.Second)
		offline := r.gets("cluster.offline")[0].Data
		hubtest.Equal(t, offline.Summary, "The cluster shop-1 has been offline for more than 5m.")
		hubtest.Equal(t, offline.URL, dashboard+"/fleet/shop-1")

		h.Restart()
		h.Advance(time.Hour)
		r.gets()
		agent.Connect()
		h.Advance(15 * time.Second)
		r.gets("cluster.online")
		h.Advance(3 * time.Hour)
		patient.gets()
	})
}

func TestClustersThatGoTogetherShareAMessageWhoseLinkShowsThem(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{clusterSelector: env=prod}")
		h.Join("stays", "env=prod")
		for _, name := range []string{"gone-b", "gone-a"} {
			h.Join(name, "env=prod").Disconnect()
		}
		h.Advance(time.Hour)
		offline := r.gets("cluster.offline")[0].Data
		hubtest.EqualList(t, offline.Clusters, "gone-a", "gone-b")
		page := h.BrowseWith(h.SignIn(h.Token), offline.URL[len(dashboard):], nil)
		hubtest.Equal(t, page.Code, http.StatusOK)
		hubtest.Contains(t, page.Body, "/fleet/gone-a", "/fleet/gone-b")
		hubtest.Lacks(t, page.Body, "/fleet/stays")
	})
}

func TestAClusterThatReturnsWhileItsMessageWaitsIsStillToldOf(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		first, second := h.Join("first"), h.Join("second")
		first.Disconnect()
		h.Advance(20 * time.Second)
		second.Disconnect()
		h.Advance(5*time.Minute + soon)
		second.Connect()
		hubtest.EqualList(t, r.gets("cluster.offline")[0].Data.Clusters, "first")
		h.Restart()
		h.Advance(time.Minute)
		hubtest.EqualList(t, r.gets("cluster.offline", "cluster.online")[0].Data.Clusters, "second")
	})
}

func TestClustersThatAreNotMeantToBeOnlineAreNoNews(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		h.AddCluster("unborn")
		h.Enroll("never-connected")
		h.Join("serviced").Disconnect()
		h.Change("serviced", &towlinev1.ClusterChange{Mode: hubtest.ModeMaintenance})
		h.Join("deleted").Disconnect()
		h.Advance(time.Hour)
		hubtest.EqualList(t, r.gets("cluster.offline")[0].Data.Clusters, "deleted")

		_, err := h.DeleteCluster(t.Context(), &towlinev1.DeleteClusterRequest{Name: "deleted"})
		hubtest.Check(t, err)
		h.Advance(soon)
		h.Join("deleted")
		h.Advance(time.Hour)
		r.gets()
	})
}

// reportSync says that the sync fleet has just applied shop.
func reportSync(t *testing.T, h *hubtest.Hub) {
	t.Helper()
	const fields = "{interval: 60s, source: {url: 'https://git.example.com/fleet'}, revision: a, appliedRevision: a, justApplied: true}"
	req := &towlinev1.ReportSyncRequest{Name: "fleet", Distributions: []string{"shop"}}
	_, err := h.ReportSync(t.Context(), hubtest.FromYAML(t, req, fields))
	hubtest.Check(t, err)
}

func TestTheHubsOwnDowntimeIsNobodysAbsence(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		connected, blip, lost := h.Join("connected"), h.Join("blip"), h.Join("lost")
		reportSync(t, h)
		blip.Disconnect()
		lost.Disconnect()
		h.Stop()
		h.Advance(hubtest.Day)
		h.Start()
		h.Advance(3 * time.Minute)
		connected.Connect()
		blip.Connect()
		reportSync(t, h)
		r.gets()
		h.Advance(3 * time.Minute)
		hubtest.EqualList(t, r.gets("cluster.offline")[0].Data.Clusters, "lost")
	})
}

func TestAStaleSyncIsToldToThoseWhoseClustersItServes(t *testing.T) {
	run(t, func(t *testing.T, h *hubtest.Hub) {
		all := listen(t, h, "all", "{}")
		north := listen(t, h, "north", "{clusterSelector: region=north}")
		south := listen(t, h, "south", "{clusterSelector: region=south}")
		h.Join("oslo", "region=north")
		release(t, h, "shop", "1", "")
		reportSync(t, h)
		h.Advance(7 * time.Minute)
		all.gets()
		h.Advance(2 * time.Minute)
		hubtest.Equal(t, all.gets("sync.stale")[0].Data.URL, dashboard+"/syncs#sync-fleet")

		reportSync(t, h)
		h.Advance(time.Minute)
		all.gets("sync.resumed")
		north.gets("sync.stale", "sync.resumed")
		south.gets()
	})
}
