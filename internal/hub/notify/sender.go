package notify

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/daemon/wake"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

const (
	// minBackoff doubles with each failure in a row, up to maxBackoff.
	minBackoff, maxBackoff = 2 * time.Second, 5 * time.Minute
	// maxRefusals is about an hour of tries. A message that is refused so often must not keep back the rest for good.
	maxRefusals = 20
	// storeTimeout is how long a hub that stops waits to record a delivery, which would otherwise be repeated.
	storeTimeout = 5 * time.Second
)

// sender posts the queue of one notifier. It has a goroutine of its own, so a slow receiver holds up no other.
type sender struct {
	*Service
	notifier *towlinev1.Notifier
	wakeUp   wake.Signal
	stop     context.CancelFunc

	// The rest belongs to run's goroutine. lastDelivery is the one since which failures and refusals are counted.
	lastDelivery       time.Time
	failures, refusals int
	notBefore          time.Time
}

// runSenders keeps a sender running for each notifier, until ctx ends.
func (s *Service) runSenders(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	changed := wake.New()
	unsubscribe := s.db.Store.Subscribe(func(change store.Change) {
		if change.Topic == store.TopicNotifier {
			changed.Raise()
		}
	})
	defer unsubscribe()
	byUID := map[string]*sender{}
	for ctx.Err() == nil {
		notifiers, err := store.All(s.db.Store.Notifiers(ctx, ""))
		if err != nil {
			s.waitAfterError(ctx, "cannot read the notifiers, retrying", err)
			continue
		}
		stopDeleted(byUID, notifiers)
		for _, notifier := range notifiers {
			if byUID[notifier.GetUid()] == nil {
				byUID[notifier.GetUid()] = s.startSender(ctx, &running, notifier)
			}
			if notifier.GetStatus().GetQueued() > 0 {
				byUID[notifier.GetUid()].wakeUp.Raise()
			}
		}
		wait(ctx, time.Time{}, changed)
	}
}

func stopDeleted(byUID map[string]*sender, notifiers []*towlinev1.Notifier) {
	for uid, sender := range byUID {
		if !slices.ContainsFunc(notifiers, func(n *towlinev1.Notifier) bool { return n.GetUid() == uid }) {
			sender.stop()
			delete(byUID, uid)
		}
	}
}

func (s *Service) startSender(ctx context.Context, running *sync.WaitGroup, notifier *towlinev1.Notifier) *sender {
	ctx, stop := context.WithCancel(ctx)
	started := &sender{Service: s, notifier: notifier, wakeUp: wake.New(), stop: stop}
	running.Go(func() { started.run(ctx) })
	return started
}

func (s *Service) waitAfterError(ctx context.Context, failure string, err error) {
	if ctx.Err() == nil {
		s.log.Error(failure, "error", err)
	}
	wait(ctx, time.Now().Add(retryInterval), nil)
}

func (s *sender) run(ctx context.Context) {
	for ctx.Err() == nil {
		next, err := s.step(ctx)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			s.waitAfterError(ctx, "cannot read a notifier's queue, retrying", err)
			continue
		}
		wait(ctx, next, s.wakeUp)
	}
}

// step tries the oldest message, if it is time to. It returns when to go on if nothing changes, or zero.
func (s *sender) step(ctx context.Context) (next time.Time, _ error) {
	current, err := findSame(ctx, s.db.Store.Reader, s.notifier)
	if err != nil {
		return time.Time{}, err
	}
	status := current.GetStatus()
	if status.GetQueued() == 0 || status.GetState() == stateDisabled {
		return time.Time{}, nil
	}
	if delivery := status.GetDeliveryTime().AsTime(); !delivery.Equal(s.lastDelivery) { // A test message counts too.
		s.lastDelivery = delivery
		s.failures, s.refusals = 0, 0
		s.notBefore = time.Time{}
	}
	if due := latest(s.notBefore, status.GetRetryTime().AsTime()); due.After(time.Now()) {
		return due, nil
	}
	return time.Now(), s.sendOldest(ctx, status)
}

func (s *sender) sendOldest(ctx context.Context, status *towlinev1.NotifierStatus) error {
	notification, err := s.db.Store.NextNotification(ctx, s.notifier.GetName())
	if err != nil {
		return err
	}
	r, err := s.send(ctx, s.notifier, notification)
	if err != nil {
		return err
	}
	if !r.delivered() {
		r = s.backOff(r)
	}
	staysQueued := !r.delivered() && r.verdict != unacceptable
	if staysQueued && proto.Equal(status, statusAfter(status, r, time.Now())) {
		return nil // A receiver that stays dead costs no commit.
	}
	if !r.delivered() {
		s.log.Warn("cannot deliver a notification", "notifier", s.notifier.GetName(), "error", r.problem)
	}
	s.storeUntilDone(ctx, r, notification.ID)
	return nil
}

// backOff counts a failure, and sets the time of the next try. It returns the result, which changes if it gives the message up.
func (s *sender) backOff(r result) result {
	if r.verdict == refused {
		s.refusals++
	}
	if s.refusals == maxRefusals {
		r.verdict = unacceptable
	}
	if r.verdict == unacceptable {
		s.failures, s.refusals = 0, 0
	}
	const enoughDoublings = 10
	backoff := min(minBackoff<<min(s.failures, enoughDoublings), maxBackoff)
	jitter := rand.N(backoff / 5) //nolint:gosec // It only spreads the tries.
	s.notBefore = time.Now().Add(backoff - jitter)
	s.failures++
	return r
}

// storeUntilDone does not go back to sending while the database takes no writes. That would repeat a message without end.
func (s *sender) storeUntilDone(ctx context.Context, r result, id string) {
	for {
		storing, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
		err := s.db.Update(storing, func(tx *txn.Tx) error { return storeResult(storing, tx, s.notifier, r, id) })
		cancel()
		if err == nil || errors.Is(err, store.ErrNotFound) || ctx.Err() != nil {
			return
		}
		s.waitAfterError(ctx, "cannot store what became of a notification, retrying", err)
	}
}
