-- Notifiers.

-- +goose Up

UPDATE head SET schema_version = 13;
