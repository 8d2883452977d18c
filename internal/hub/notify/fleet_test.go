package notify_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/towline-io/towline/internal/hub/hubtest"
)

var fleetSize = flag.Int("clusters", 120, "how many clusters go offline in TestAFleetThatGoesOfflineMakesAFewMessages")

func TestAFleetThatGoesOfflineMakesAFewMessages(t *testing.T) {
	if testing.Short() {
		t.Skip("it joins many clusters")
	}
	run(t, func(t *testing.T, h *hubtest.Hub) {
		r := listen(t, h, "ops", "{}")
		began := time.Now()
		for i := range *fleetSize {
			h.Join(fmt.Sprint("shop-", i)).Disconnect()
		}
		took := time.Since(began)
		h.Advance(30 * time.Minute)

		told, news := 0, r.news()
		for _, message := range news {
			hubtest.Equal(t, message.Type, "cluster.offline")
			hubtest.Equal(t, len(message.Data.Clusters), min(message.Data.Count, 100))
			told += message.Data.Count
		}
		hubtest.Equal(t, told, *fleetSize)
		t.Logf("%d clusters went offline over %s, and made %d messages", told, took, len(news))
		if limit := 5 + int(took/(15*time.Minute)); len(news) > limit {
			t.Errorf("that is more than %d", limit)
		}

		commits := h.Metric(committed)
		h.Advance(10 * time.Minute)
		hubtest.Equal(t, h.Metric(committed), commits)
	})
}
