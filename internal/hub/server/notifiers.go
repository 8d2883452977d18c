package server

import "context"

var (
	failingNotifiers = describe("towline_notifier_failing", "Whether the notifier is failing or disabled: 1 or 0.", "notifier")
	queuedMessages   = describe("towline_notifier_queued_messages", "The messages that the notifier has yet to deliver.", "notifier")
)

func (m fleetMetrics) notifiers(ctx context.Context, gauge setGauge) error {
	for notifier, err := range m.db.Notifiers(ctx, "") {
		if err != nil {
			return err
		}
		failing := 0.0
		if notifier.GetStatus().GetError() != "" {
			failing = 1
		}
		gauge(failingNotifiers, failing, notifier.GetName())
		gauge(queuedMessages, float64(notifier.GetStatus().GetQueued()), notifier.GetName())
	}
	return nil
}
