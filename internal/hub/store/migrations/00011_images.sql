-- What each cluster last reported as applied.

-- +goose Up

UPDATE head SET schema_version = 11;

-- NULL while the delivery is healthy, and in rows that have not been written since this migration.
ALTER TABLE assignments ADD COLUMN running BYTEA; -- towline.store.v1.Running
