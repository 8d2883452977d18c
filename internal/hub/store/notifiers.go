package store

import (
	"context"
	"database/sql"
	"iter"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

const selectNotifiers = `SELECT record, (SELECT count(*) FROM notifications WHERE notifier = name) FROM notifiers `

func scanNotifier(rows *sql.Rows) (notifier *towlinev1.Notifier, _ error) {
	var queued int32
	if err := rows.Scan(record(&notifier), &queued); err != nil {
		return nil, err
	}
	notifier.Status.Queued = queued
	return notifier, nil
}

// Notifier returns a notifier by name.
func (r Reader) Notifier(ctx context.Context, name string) (*towlinev1.Notifier, error) {
	return first(query(ctx, r, scanNotifier, selectNotifiers+`WHERE name = $1`, name))
}

// Notifiers yields the notifiers whose names sort after after.
func (r Reader) Notifiers(ctx context.Context, after string) iter.Seq2[*towlinev1.Notifier, error] {
	return query(ctx, r, scanNotifier, selectNotifiers+`WHERE name > $1 ORDER BY name`, after)
}

// SealedReceiver returns a notifier's address and signing secret, as the vault has sealed them.
func (r Reader) SealedReceiver(ctx context.Context, notifier string) ([]byte, error) {
	return first(query(ctx, r, scanValue[[]byte], `SELECT sealed_receiver FROM notifiers WHERE name = $1`, notifier))
}

// AddNotifier stores a new notifier, which must have a status.
func (t *Tx) AddNotifier(ctx context.Context, notifier *towlinev1.Notifier, sealedReceiver []byte) error {
	t.changed(Change{Topic: TopicNotifier})
	return t.exec(ctx, `INSERT INTO notifiers (name, record, sealed_receiver) VALUES ($1, $2, $3)`,
		notifier.GetName(), notifier, sealedReceiver)
}

// SetNotifierStatus stores a notifier with another status.
func (t *Tx) SetNotifierStatus(ctx context.Context, notifier *towlinev1.Notifier, status *towlinev1.NotifierStatus) error {
	t.changed(Change{Topic: TopicNotifier})
	changed := proto.CloneOf(notifier)
	changed.Status = status
	return t.exec(ctx, `UPDATE notifiers SET record = $2 WHERE name = $1`, notifier.GetName(), changed)
}

// DeleteNotifier deletes a notifier with its queue.
func (t *Tx) DeleteNotifier(ctx context.Context, name string) error {
	t.changed(Change{Topic: TopicNotifier})
	return t.exec(ctx, `DELETE FROM notifiers WHERE name = $1`, name)
}

// Notified returns what a notifier has told of, which is nil at first.
func (r Reader) Notified(ctx context.Context, notifier string) (*storev1.Notified, error) {
	return first(query(ctx, r, scanRecord[*storev1.Notified], `SELECT notified FROM notifiers WHERE name = $1`, notifier))
}

// SetNotified stores what a notifier has told of.
func (t *Tx) SetNotified(ctx context.Context, notifier string, notified *storev1.Notified) error {
	return t.exec(ctx, `UPDATE notifiers SET notified = $2 WHERE name = $1`, notifier, notified)
}

// Notification is a message in a notifier's queue.
type Notification struct {
	// ID is the same at each try, and no other message has it.
	ID   string
	Body []byte
}

// QueueNotification adds a message at the end of a notifier's queue.
func (t *Tx) QueueNotification(ctx context.Context, notifier string, message Notification) error {
	last, err := first(query(ctx, t.Reader, scanValue[int64],
		`SELECT coalesce(max(number), 0) FROM notifications WHERE notifier = $1`, notifier))
	if err != nil {
		return err
	}
	t.changed(Change{Topic: TopicNotifier})
	return t.exec(ctx, `INSERT INTO notifications (notifier, number, message_id, body) VALUES ($1, $2, $3, $4)`,
		notifier, last+1, message.ID, message.Body)
}

// NextNotification returns the oldest message in a notifier's queue.
func (r Reader) NextNotification(ctx context.Context, notifier string) (Notification, error) {
	scan := func(rows *sql.Rows) (message Notification, err error) {
		err = rows.Scan(&message.ID, &message.Body)
		return message, err
	}
	return first(query(ctx, r, scan, `SELECT message_id, body FROM notifications WHERE notifier = $1 ORDER BY number LIMIT 1`, notifier))
}

// DeleteNotification takes a message out of a notifier's queue.
func (t *Tx) DeleteNotification(ctx context.Context, notifier, id string) error {
	t.changed(Change{Topic: TopicNotifier})
	return t.exec(ctx, `DELETE FROM notifications WHERE notifier = $1 AND message_id = $2`, notifier, id)
}

// DeleteNotifications empties the queue of every notifier.
func (t *Tx) DeleteNotifications(ctx context.Context) error {
	return t.exec(ctx, `DELETE FROM notifications`)
}

// AbsentClusters yields the clusters that have joined, and are offline or awaited. The order makes SQLite use their index.
func (r Reader) AbsentClusters(ctx context.Context) iter.Seq2[*Cluster, error] {
	return flushed(ctx, r, scanCluster, selectClusters+`WHERE link_state <> 1 AND key_fingerprint IS NOT NULL ORDER BY c.name`)
}
