package delivery

import (
	"context"
	"sync"
	"time"

	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
)

// Freezes is all freezes, as of some time. Nobody may change it.
type Freezes struct {
	// All is in order of name. It may have some that have ended, and are about to be deleted.
	All []*plan.Freeze
	// Active has those that are in force, and Scheduled those that start later.
	Active, Scheduled *plan.FreezeIndex

	version int64
	// The indexes are right from one of these times until the other, which is zero for never.
	from, until time.Time
}

func newFreezes(all []*plan.Freeze, version int64, now time.Time) *Freezes {
	f := &Freezes{All: all, version: version}
	var active, scheduled []*plan.Freeze
	for _, freeze := range all {
		f.noteBoundary(freeze.GetStartTime().AsTime(), now)
		if end := freeze.GetEndTime(); end != nil {
			f.noteBoundary(end.AsTime(), now)
		}
		if freeze.ActiveAt(now) {
			active = append(active, freeze)
		} else if !freeze.EndedAt(now) {
			scheduled = append(scheduled, freeze)
		}
	}
	f.Active = plan.IndexFreezes(active)
	f.Scheduled = plan.IndexFreezes(scheduled)
	return f
}

// noteBoundary notes a time at which some freeze starts or ends.
func (f *Freezes) noteBoundary(at, now time.Time) {
	switch {
	case !at.After(now) && at.After(f.from):
		f.from = at
	case at.After(now) && (f.until.IsZero() || at.Before(f.until)):
		f.until = at
	}
}

// NextChange returns when the next freeze starts or ends, or zero if none will.
func (f *Freezes) NextChange() time.Time { return f.until }

func (f *Freezes) rightAt(now time.Time) bool {
	return !now.Before(f.from) && (f.until.IsZero() || now.Before(f.until))
}

// freezeCache remembers the freezes until one changes, starts or ends.
type freezeCache struct {
	mu   sync.Mutex
	last *Freezes
}

// Freezes returns all freezes as of a time. That costs one small query, unless some have changed.
func (s *Service) Freezes(ctx context.Context, db store.Reader, now time.Time) (*Freezes, error) {
	return s.freezes.get(ctx, db, now)
}

func (c *freezeCache) get(ctx context.Context, db store.Reader, now time.Time) (*Freezes, error) {
	version, err := db.FreezesVersion(ctx)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	last := c.last
	c.mu.Unlock()
	if last != nil && last.version == version && last.rightAt(now) {
		return last, nil
	}
	stored, err := db.Freezes(ctx)
	if err != nil {
		return nil, err
	}
	all := make([]*plan.Freeze, len(stored))
	for i, freeze := range stored {
		all[i] = plan.CompileFreeze(freeze)
	}
	next := newFreezes(all, version, now)

	// Outside a transaction, a commit may have come between the two queries.
	after, err := db.FreezesVersion(ctx)
	if err == nil && after == version {
		c.mu.Lock()
		c.last = next
		c.mu.Unlock()
	}
	return next, err
}
