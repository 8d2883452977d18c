package notify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

const (
	// After a scan the scanner rests for restFactor times as long as that took, within these bounds.
	// However busy the fleet is, it thus takes about 2% of one processor.
	minRest, maxRest = time.Second, 15 * time.Second
	restFactor       = 50
	// maxQueued bounds a notifier's queue. While that is full nothing counts as told, so the news is found again later.
	maxQueued = 100
)

// scanner finds news. It scans after a commit, and when something is due. It remembers nothing that it could not read again.
type scanner struct {
	*Service
	// started is since when some replica has certainly been there for agents and syncs to reach.
	started time.Time
	// releases has every distribution by name, or is nil until they are read. It belongs to the goroutine that scans.
	releases map[string]*release

	// changed has the distributions that commits have touched since the last scan.
	mu      sync.Mutex
	changed sets.Set[string]
	wakeUp  wake.Signal
}

func (s *Service) runScanner(ctx context.Context) {
	sc := &scanner{Service: s, started: time.Now(), changed: sets.New[string](), wakeUp: wake.New()}
	unsubscribe := s.db.Store.Subscribe(sc.notify)
	defer unsubscribe()
	for ctx.Err() == nil {
		began := time.Now()
		next, err := sc.scan(ctx)
		rest := min(max(restFactor*time.Since(began), minRest), maxRest)
		if err != nil {
			s.waitAfterError(ctx, "cannot look for news to notify of, retrying", err)
			continue
		}
		wait(ctx, time.Now().Add(rest), nil)
		wait(ctx, next, sc.wakeUp)
	}
}

func (sc *scanner) notify(change store.Change) {
	switch change.Topic {
	case store.TopicDistribution, store.TopicDelivery:
		sc.mu.Lock()
		sc.changed.Insert(change.Distribution)
		sc.mu.Unlock()
		sc.wakeUp.Raise()
	case store.TopicCluster, store.TopicSync, store.TopicNotifier:
		sc.wakeUp.Raise()
	default:
	}
}

func (sc *scanner) takeChanged() sets.Set[string] {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	changed := sc.changed
	sc.changed = sets.New[string]()
	return changed
}

// scan queues the news for every notifier. It returns when to scan again if nothing happens before, or zero.
func (sc *scanner) scan(ctx context.Context) (next time.Time, _ error) {
	db := sc.db.Store.Reader
	changed := sc.takeChanged()
	known := sc.releases
	sc.releases = nil // Unless they are brought up to date now, the next scan must read them all.
	notifiers, err := store.All(db.Notifiers(ctx, ""))
	if err != nil || len(notifiers) == 0 {
		return time.Time{}, err
	}
	if sc.releases, err = readReleases(ctx, db, known, changed); err != nil {
		return time.Time{}, err
	}
	current, err := readFleet(ctx, db, sc.releases, sc.started)
	if err != nil {
		return time.Time{}, err
	}
	var failures []error
	for _, notifier := range notifiers {
		due, err := sc.scanFor(ctx, current, notifier)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			failures = append(failures, fmt.Errorf("notifier %s: %w", notifier.GetName(), err))
		}
		next = earliest(next, due)
	}
	return next, errors.Join(failures...)
}

// scanFor takes the write lock only if the notifier has news.
func (sc *scanner) scanFor(ctx context.Context, current *fleet, notifier *towlinev1.Notifier) (next time.Time, _ error) {
	stored, err := sc.db.Store.Notified(ctx, notifier.GetName())
	if err != nil {
		return time.Time{}, err
	}
	c := &comparison{fleet: current, notifier: notifier, scope: plan.ScopeOf(notifier.GetClusterSelector()), told: editable(stored)}
	if err := c.compare(ctx); err != nil {
		return time.Time{}, err
	}
	if proto.Equal(c.told, editable(stored)) {
		return c.next, nil
	}
	return c.next, sc.db.Update(ctx, func(tx *txn.Tx) error { return sc.queue(ctx, tx, c, stored) })
}

// queue stores a comparison's messages, and what they tell. before is what it started from.
func (sc *scanner) queue(ctx context.Context, tx *txn.Tx, c *comparison, before *storev1.Notified) error {
	name := c.notifier.GetName()
	if _, err := findSame(ctx, tx.Reader, c.notifier); err != nil {
		return err
	}
	stored, err := tx.Notified(ctx, name)
	if err != nil {
		return err
	}
	if !proto.Equal(stored, before) { // The replica that this one has replaced has had a last scan.
		sc.wakeUp.Raise()
		return nil
	}
	for _, m := range c.messages {
		notification, err := sc.render(c.notifier, m)
		if err != nil {
			return err
		}
		if err := tx.QueueNotification(ctx, name, notification); err != nil {
			return err
		}
	}
	return tx.SetNotified(ctx, name, c.told)
}

// editable returns a copy in which no field is nil.
func editable(stored *storev1.Notified) *storev1.Notified {
	told := &storev1.Notified{
		Clusters: &storev1.NotifiedAbsences{},
		Syncs:    &storev1.NotifiedAbsences{},
		Failures: map[string]*storev1.NotifiedFailure{},
		Gates:    map[string]*storev1.NotifiedGate{},
	}
	proto.Merge(told, stored)
	return told
}

// comparison compares the fleet with what one notifier has told of.
type comparison struct {
	*fleet
	notifier *towlinev1.Notifier
	scope    plan.Scope

	// told changes with each message that is added.
	told     *storev1.Notified
	messages []message
	// next is when something will be due, or zero.
	next time.Time
}

func (c *comparison) compare(ctx context.Context) error {
	steps := map[towlinev1.NotifierReason]func(context.Context) error{
		reasonReleaseFailed:  c.compareFailures,
		reasonGateWaiting:    c.compareGates,
		reasonClusterOffline: c.compareClusters,
		reasonSyncStale:      c.compareSyncs,
	}
	for _, reason := range allReasons {
		if !slices.Contains(c.notifier.GetReasons(), reason) {
			continue
		}
		if err := steps[reason](ctx); err != nil {
			return err
		}
	}
	return nil
}

// add adds a message, unless the queue is full. The caller may only then count it as told.
func (c *comparison) add(m message) (added bool) {
	if c.isFull() {
		return false
	}
	c.messages = append(c.messages, m)
	return true
}

func (c *comparison) isFull() bool {
	return int(c.notifier.GetStatus().GetQueued())+len(c.messages) >= maxQueued
}

func (c *comparison) scanAgainAt(at time.Time) { c.next = earliest(c.next, at) }
