-- Keeps notifiers, and the messages that they have yet to send.

-- +goose Up

UPDATE head SET schema_version = 12;

CREATE TABLE notifiers (
    name            KEY_TEXT PRIMARY KEY,
    record          BYTEA NOT NULL, -- towline.v1.Notifier
    sealed_receiver BYTEA NOT NULL, -- towline.store.v1.Receiver
    notified        BYTEA           -- towline.store.v1.Notified
);

CREATE TABLE notifications (
    notifier   KEY_TEXT NOT NULL REFERENCES notifiers (name) ON DELETE CASCADE,
    number     BIGINT NOT NULL, -- the order in which they are sent
    message_id TEXT NOT NULL,
    body       BYTEA NOT NULL,
    PRIMARY KEY (notifier, number)
);

CREATE INDEX absent_clusters ON clusters (name) WHERE link_state <> 1 AND key_fingerprint IS NOT NULL;
