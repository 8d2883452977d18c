-- Freezes and pins.

-- +goose Up

CREATE TABLE freezes (
    name                KEY_TEXT PRIMARY KEY,
    author              KEY_TEXT NOT NULL,
    pinned_distribution KEY_TEXT NOT NULL, -- empty unless it is a pin
    pinned_revision     BIGINT NOT NULL,
    record              BYTEA NOT NULL -- towline.store.v1.Freeze
);

-- Its one row gets a random version whenever a freeze changes, so that each replica can cache them all.
CREATE TABLE freezes_version (
    id      BIGINT PRIMARY KEY,
    version BIGINT NOT NULL
);

ALTER TABLE assignments ADD COLUMN previous BYTEA; -- towline.store.v1.Previous
ALTER TABLE assignments ADD COLUMN freeze_mark BYTEA; -- towline.store.v1.FreezeMark
-- The cluster has thawed, and waits for a turn.
ALTER TABLE assignments ADD COLUMN thawed BOOLEAN NOT NULL DEFAULT FALSE;
-- A change waits for a freeze, and something is wrong with the revision that the cluster has meanwhile.
ALTER TABLE assignments ADD COLUMN troubled BOOLEAN NOT NULL DEFAULT FALSE;
-- An earlier revision that a frozen or thawed cluster may be sent again, or zero.
ALTER TABLE assignments ADD COLUMN fallback_revision BIGINT NOT NULL DEFAULT 0;
CREATE INDEX assignments_marked ON assignments (distribution) WHERE freeze_mark IS NOT NULL;
CREATE INDEX assignments_thawed ON assignments (distribution) WHERE thawed;
CREATE INDEX assignments_troubled ON assignments (cluster) WHERE troubled;

UPDATE head SET schema_version = 10;
