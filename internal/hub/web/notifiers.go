package web

import (
	"context"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

func aboutNotifiers(*http.Request) func(store.Change) bool {
	return func(c store.Change) bool { return c.Topic == store.TopicNotifier }
}

var notifierTones = map[towlinev1.NotifierState]tone{
	towlinev1.NotifierState_NOTIFIER_STATE_UNTRIED:  toneSilent,
	towlinev1.NotifierState_NOTIFIER_STATE_WORKING:  toneGood,
	towlinev1.NotifierState_NOTIFIER_STATE_FAILING:  toneBad,
	towlinev1.NotifierState_NOTIFIER_STATE_DISABLED: toneBad,
}

type notifierView struct {
	*towlinev1.Notifier
	Badge badge
	// On and After are its reasons, and how long a cluster must be offline, in words.
	On    []string
	After string
}

func (d *Dashboard) notifiersPage(ctx context.Context, _ request) (*page, error) {
	var views []notifierView
	req := &towlinev1.ListNotifiersRequest{PageSize: wholePage}
	for notifier, err := range seq.Pages(ctx, d.notifiers.ListNotifiers, req, (*towlinev1.ListNotifiersResponse).GetNotifiers) {
		if err != nil {
			return nil, err
		}
		state := notifier.GetStatus().GetState()
		views = append(views, notifierView{
			Notifier: notifier,
			Badge:    badge{text.Words(state), notifierTones[state]},
			On:       display.NotifierReasons(notifier),
			After:    display.OfflineAfter(notifier),
		})
	}
	return &page{Title: "Notifiers", Section: "notifiers", layout: "notifiers", parts: []string{"head", "list"}, data: views}, nil
}

func (d *Dashboard) testNotifier(ctx context.Context, _ http.ResponseWriter, req request) error {
	resp, err := d.notifiers.TestNotifier(ctx, &towlinev1.TestNotifierRequest{Name: req.PathValue("notifier")})
	if err != nil {
		return err
	}
	if !resp.GetDelivered() {
		return status.Errorf(codes.FailedPrecondition, "the test message was not delivered: %s", resp.GetError())
	}
	return nil
}
