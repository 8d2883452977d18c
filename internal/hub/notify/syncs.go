package notify

import (
	"context"
	"fmt"
	"slices"
	"time"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

func (c *comparison) compareSyncs(ctx context.Context) error {
	var all []presence
	for _, record := range c.syncs {
		sync := record.GetSync()
		p := syncPresence(sync, c.now, c.started)
		// Whom a sync concerns is dear to find out, and matters only once it is due.
		if !p.absentAt.IsZero() && !p.absentAt.After(c.now) {
			concerned, err := c.concernsSync(ctx, sync)
			if err != nil {
				return err
			}
			if !concerned {
				continue
			}
		}
		all = append(all, p)
	}
	tell := func(names []string, areBack bool) bool { return c.add(syncsMessage(names, areBack, c.now)) }
	c.scanAgainAt(batchingFor(maxFirstCooldown).compareAbsences(c.told.GetSyncs(), all, c.now, tell))
	return nil
}

// syncPresence has both times for a sync that reports: when it last did, and when it will be stale if it stops.
func syncPresence(sync *towlinev1.Sync, now, started time.Time) presence {
	p := presence{name: sync.GetName(), backAt: sync.GetReportTime().AsTime()}
	if sync.GetStaleTime() == nil { // It runs once, and is never stale.
		return p
	}
	staleAt := sync.GetStaleTime().AsTime()
	if now.After(staleAt) {
		p.backAt = time.Time{}
	}
	// It cannot report while the hub is down, and tries again only after its interval.
	grace := min(staleAt.Sub(sync.GetReportTime().AsTime()), sync.GetInterval().AsDuration()+startGrace)
	p.absentAt = latest(staleAt, started.Add(grace))
	return p
}

// concernsSync reports whether any of a sync's distributions is for one of the notifier's clusters.
func (c *comparison) concernsSync(ctx context.Context, sync *towlinev1.Sync) (bool, error) {
	if c.scope.HasAllClusters() {
		return true, nil
	}
	for _, r := range c.releases {
		if !slices.Contains(sync.GetDistributions(), r.name) {
			continue
		}
		if concerned, err := c.concerns(ctx, r); concerned || err != nil {
			return concerned, err
		}
	}
	return false, nil
}

func syncsMessage(names []string, areBack bool, now time.Time) message {
	m := message{Type: "sync.stale", Time: now, Path: "/syncs", Count: len(names), Syncs: names}
	if len(names) == 1 {
		m.Path += "#sync-" + names[0]
	}
	switch {
	case areBack && len(names) == 1:
		m.Summary = fmt.Sprintf("The sync %s reports again.", names[0])
	case areBack:
		m.Summary = fmt.Sprintf("%d syncs report again.", len(names))
	case len(names) == 1:
		m.Summary = fmt.Sprintf("The sync %s is stale: it has stopped reporting, so new commits may not be applied.", names[0])
	default:
		m.Summary = fmt.Sprintf("%d syncs are stale: they have stopped reporting, so new commits may not be applied.", len(names))
	}
	if areBack {
		m.Type = "sync.resumed"
	}
	return m
}
