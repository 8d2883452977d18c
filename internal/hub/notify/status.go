package notify

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
)

const (
	stateUntried  = towlinev1.NotifierState_NOTIFIER_STATE_UNTRIED
	stateWorking  = towlinev1.NotifierState_NOTIFIER_STATE_WORKING
	stateFailing  = towlinev1.NotifierState_NOTIFIER_STATE_FAILING
	stateDisabled = towlinev1.NotifierState_NOTIFIER_STATE_DISABLED
)

// statusAfter returns a notifier's status after a try. The same failure again leaves it as it was.
func statusAfter(before *towlinev1.NotifierStatus, r result, now time.Time) *towlinev1.NotifierStatus {
	if r.delivered() {
		return &towlinev1.NotifierStatus{State: stateWorking, DeliveryTime: timestamppb.New(now), Dropped: before.GetDropped()}
	}
	after := proto.CloneOf(before)
	after.State = stateFailing
	if r.verdict == gone || before.GetState() == stateDisabled {
		after.State = stateDisabled
	}
	after.Error = r.problem
	if after.GetErrorTime() == nil {
		after.ErrorTime = timestamppb.New(now)
	}
	if !r.retryAt.IsZero() {
		after.RetryTime = timestamppb.New(r.retryAt)
	}
	return after
}

// storeResult stores what came of a try. queuedID is the message's, or empty if that was in no queue.
func storeResult(ctx context.Context, tx *txn.Tx, notifier *towlinev1.Notifier, r result, queuedID string) error {
	current, err := findSame(ctx, tx.Reader, notifier)
	if err != nil {
		return err
	}
	name := current.GetName()
	status := statusAfter(current.GetStatus(), r, tx.Now)
	recordTransition(tx, name, current.GetStatus(), status)
	dropped := queuedID != "" && r.verdict == unacceptable
	if dropped {
		status.Dropped++
		tx.Warn(store.Pair{}, "NotificationDropped", "notifier %s has given up a message: %s", name, r.problem)
	}
	if dropped || r.delivered() {
		if err := tx.DeleteNotification(ctx, name, queuedID); err != nil {
			return err
		}
	}
	return tx.SetNotifierStatus(ctx, current, status)
}

func recordTransition(tx *txn.Tx, name string, before, after *towlinev1.NotifierStatus) {
	switch state := after.GetState(); {
	case state == before.GetState():
	case state == stateFailing:
		tx.Warn(store.Pair{}, "NotifierFailing", "notifier %s is failing: %s", name, after.GetError())
	case state == stateDisabled:
		tx.Warn(store.Pair{}, "NotifierDisabled", "notifier %s sends no more until `towline test notifier %[1]s` succeeds: %s",
			name, after.GetError())
	case before.GetState() != stateUntried:
		tx.Event(store.Pair{}, "NotifierRecovered", "notifier %s works again", name)
	}
}
