package store

import (
	"context"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// LaggingClusters returns the clusters with an assignment that is not healthy on its distribution's newest revision,
// or that has a freeze's mark. On any other cluster, a freeze has nothing to hold back or to let go.
func (r Reader) LaggingClusters(ctx context.Context) ([]string, error) {
	return All(flushed(ctx, r, scanValue[string], `SELECT DISTINCT a.cluster FROM assignments a
		LEFT JOIN (SELECT distribution, max(number) AS number FROM revisions GROUP BY distribution) newest
		ON newest.distribution = a.distribution
		WHERE a.state <> $1 OR a.freeze_mark IS NOT NULL OR a.revision <> coalesce(newest.number, 0)`,
		int64(towlinev1.DeliveryState_DELIVERY_STATE_HEALTHY)))
}
