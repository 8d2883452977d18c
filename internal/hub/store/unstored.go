package store

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/towline-io/towline/internal/hub/plan"
)

// unstoredEnds has the clusters whose links have ended while the database takes no writes, as on a full disk.
// Reads outside a transaction show them as offline, although their rows say online. Nil has none.
type unstoredEnds struct {
	mu sync.RWMutex
	// heard is when each link last carried anything, by cluster.
	heard map[string]time.Time
}

func (u *unstoredEnds) find(cluster string) (heard time.Time, ended bool) {
	if u == nil {
		return time.Time{}, false
	}
	u.mu.RLock()
	defer u.mu.RUnlock()
	heard, ended = u.heard[cluster]
	return heard, ended
}

func (u *unstoredEnds) isEmpty() bool {
	if u == nil {
		return true
	}
	u.mu.RLock()
	defer u.mu.RUnlock()
	return len(u.heard) == 0
}

// set adds a cluster, or with the zero time takes it out.
func (u *unstoredEnds) set(cluster string, heard time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if heard.IsZero() {
		delete(u.heard, cluster)
	} else {
		u.heard[cluster] = heard
	}
}

// ShowOffline has a cluster read as offline until undo is called. It is for the end of a link that cannot be stored yet.
func (s *Store) ShowOffline(ctx context.Context, cluster string, heard time.Time) (undo func()) {
	changes := []Change{{Topic: TopicCluster, Cluster: cluster}}
	assignments, _ := s.Assignments(ctx, Pair{Cluster: cluster}) // If this fails, so would the reads of those who are told.
	for _, a := range assignments {
		changes = append(changes, Change{Topic: TopicDelivery, Distribution: a.Delivery.GetDistribution(), Cluster: cluster})
	}
	s.unstored.set(cluster, heard)
	s.publish(changes)
	return func() {
		s.unstored.set(cluster, time.Time{})
		s.publish(changes)
	}
}

// linkOf returns the true state of a cluster's link, given the one that is stored.
func (r Reader) linkOf(cluster string, stored LinkState) LinkState {
	if _, ended := r.unstored.find(cluster); ended {
		return LinkOffline
	}
	return stored
}

// scanCurrentCluster is scanCluster with the true state of the link.
func (r Reader) scanCurrentCluster(rows *sql.Rows) (*Cluster, error) {
	c, err := scanCluster(rows)
	if err != nil {
		return nil, err
	}
	if heard, ended := r.unstored.find(c.GetName()); ended {
		c.Link = LinkOffline
		c.LastSeen = heard
	}
	return c, nil
}

// countEach counts deliveries one by one. The tallies cannot, while they have some under a link that has ended.
func (r Reader) countEach(ctx context.Context, filter Pair, include func(Delivery) bool) (counts []plan.DeliveryCount, _ error) {
	for d, err := range r.Deliveries(ctx, filter, Pair{}) {
		if err != nil {
			return nil, err
		}
		if include(d) {
			reach := d.On.Reach().For(d.Delivery)
			count := plan.DeliveryCount{State: d.GetState(), Overdue: d.GetOverdue(), Revision: d.GetRevision(), Reach: reach, Count: 1}
			counts = append(counts, count)
		}
	}
	return counts, nil
}
