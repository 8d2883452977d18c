-- What each cluster last reported as applied.

-- +goose Up

UPDATE head SET schema_version = 12;
