package fleet

import (
	"context"
	"errors"
	"time"
)

const (
	// eventAge and eventCount bound audit records too.
	eventAge   = 30 * 24 * time.Hour
	eventCount = 100_000
	// expiredTokenAge is how long the hub can still say "expired" instead of "unknown".
	expiredTokenAge = 7 * 24 * time.Hour
)

// Sweep deletes what has outlived its use. It also stores that connected clusters have been seen,
// which heartbeats do not, so that a crash loses no more than one interval of that.
func (f *Fleet) Sweep(ctx context.Context) error {
	return f.update(ctx, "", false, func(e *edit) error {
		return errors.Join(
			e.TrimEvents(ctx, e.now.Add(-eventAge), eventCount),
			e.TrimAuditRecords(ctx, e.now.Add(-eventAge), eventCount),
			e.DeleteExpiredTokens(ctx, e.now.Add(-expiredTokenAge)),
			e.DeleteExpiredUploads(ctx, e.now),
			e.MarkOnlineSeen(ctx, e.now),
		)
	})
}
