package notify

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/audit"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/hub/txn"
	"github.com/towline-io/towline/internal/text"
)

// maxNotifiers bounds the work of a scan, and the series of a scrape.
const maxNotifiers = 100

// sealedName is what a notifier's receiver is sealed under.
func sealedName(notifier string) []byte { return []byte("notifier " + notifier) }

// Create makes a notifier.
func (s *Service) Create(
	ctx context.Context, author string, req *towlinev1.CreateNotifierRequest,
) (*towlinev1.CreateNotifierResponse, error) {
	notifier, err := checkNotifier(req)
	if err != nil {
		return nil, err
	}
	resp := &towlinev1.CreateNotifierResponse{Notifier: notifier}
	receiver := &storev1.Receiver{Url: req.GetUrl(), SigningSecret: req.GetSigningSecret()}
	if notifier.GetFormat() == formatWebhook && receiver.GetSigningSecret() == "" {
		receiver.SigningSecret = newSecret()
		resp.SigningSecret = receiver.GetSigningSecret()
	}
	secrets, err := proto.Marshal(receiver)
	if err != nil {
		return nil, err
	}
	err = s.db.UpdateAs(ctx, author, func(tx *txn.Tx) error {
		return add(ctx, tx, notifier, s.vault.Seal(sealedName(notifier.GetName()), secrets))
	})
	if err != nil {
		return nil, err
	}
	return resp, nil
}

func add(ctx context.Context, tx *txn.Tx, notifier *towlinev1.Notifier, sealedReceiver []byte) error {
	name := notifier.GetName()
	all, err := store.All(tx.Notifiers(ctx, ""))
	if err != nil {
		return err
	}
	if slices.ContainsFunc(all, func(other *towlinev1.Notifier) bool { return other.GetName() == name }) {
		return status.Errorf(codes.AlreadyExists, "the notifier %s exists already; to change it, delete it and create it again", name)
	}
	if len(all) >= maxNotifiers {
		return status.Errorf(codes.FailedPrecondition, "the hub has %d notifiers, which is the limit; delete one first", maxNotifiers)
	}
	audit.Changed(tx, audit.Target{}, audit.Diff(&towlinev1.Notifier{}, notifier))
	notifier.Uid = rand.Text()
	notifier.Author = tx.Author
	notifier.CreateTime = timestamppb.New(tx.Now)
	notifier.Status = &towlinev1.NotifierStatus{State: stateUntried}
	tx.Event(store.Pair{}, "NotifierCreated", "notifier %s created, with the format %s", name, text.Word(notifier.GetFormat()))
	return tx.AddNotifier(ctx, notifier, sealedReceiver)
}

// Delete deletes a notifier, with what it has yet to send.
func (s *Service) Delete(ctx context.Context, author, name string) error {
	return s.db.UpdateAs(ctx, author, func(tx *txn.Tx) error {
		notifier, err := find(ctx, tx.Reader, name)
		if err != nil {
			return err
		}
		unsent := text.Count(notifier.GetStatus().GetQueued(), "unsent message")
		tx.Event(store.Pair{}, "NotifierDeleted", "notifier %s deleted, with %s", name, unsent)
		return tx.DeleteNotifier(ctx, name)
	})
}

func find(ctx context.Context, db store.Reader, name string) (*towlinev1.Notifier, error) {
	if !request.IsName(name) {
		return nil, request.NotFound("notifier", name)
	}
	notifier, err := db.Notifier(ctx, name)
	return notifier, request.LookupError(err, "notifier", name)
}

// Test sends a test message from this replica, ahead of any queue, and stores what came of it.
func (s *Service) Test(ctx context.Context, author, name string) (*towlinev1.TestNotifierResponse, error) {
	notifier, err := find(ctx, s.db.Store.Reader, name)
	if err != nil {
		return nil, err
	}
	if retry := notifier.GetStatus().GetRetryTime().AsTime(); retry.After(time.Now()) {
		return nil, status.Errorf(codes.FailedPrecondition,
			"the receiver has asked for no message before %s, so none was sent", retry.Format(time.RFC3339))
	}
	notification, err := s.render(notifier, testMessage(name, author, time.Now()))
	if err != nil {
		return nil, err
	}
	result, err := s.send(ctx, notifier, notification)
	if err != nil {
		return nil, err
	}
	err = s.db.UpdateAs(ctx, author, func(tx *txn.Tx) error {
		outcome := "the receiver took it"
		if !result.delivered() {
			outcome = result.problem
		}
		tx.Event(store.Pair{}, "NotifierTested", "notifier %s sent a test message: %s", name, outcome)
		return storeResult(ctx, tx, notifier, result, "")
	})
	if err != nil {
		return nil, request.LookupError(err, "notifier", name)
	}
	return &towlinev1.TestNotifierResponse{Delivered: result.delivered(), Error: result.problem}, nil
}

func testMessage(notifier, author string, now time.Time) message {
	return message{
		Type:    "notifier.test",
		Time:    now,
		Summary: fmt.Sprintf("This is a test of the Towline notifier %s.", notifier),
		Details: []string{"Sent by " + author},
		Path:    "/notifiers",
	}
}

// findSame returns a notifier as it is now. It is not found if another has taken its name.
func findSame(ctx context.Context, db store.Reader, notifier *towlinev1.Notifier) (*towlinev1.Notifier, error) {
	current, err := db.Notifier(ctx, notifier.GetName())
	if err == nil && current.GetUid() != notifier.GetUid() {
		return nil, store.ErrNotFound
	}
	return current, err
}
