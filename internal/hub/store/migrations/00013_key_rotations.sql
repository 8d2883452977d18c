-- Lets the key file be rotated.

-- +goose Up

-- This comes first. A writer that waited for the row would hold a lock on the table, and the two would deadlock.
ALTER TABLE head ADD COLUMN key_id BYTEA; -- if it is set, a process with another key may not write
UPDATE head SET schema_version = 13;

CREATE TABLE key_rotations (
    number            INTEGER PRIMARY KEY,
    rotated_at        BIGINT NOT NULL,
    old_key_id        BYTEA NOT NULL,
    sealed_digest_key BYTEA NOT NULL, -- that of the hub's first key file, so that content keeps its digests
    erased            BOOLEAN NOT NULL -- the database's free space has been cleared of what the old key sealed
);
