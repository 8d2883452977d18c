-- Clusters' windows, and restarts.

-- +goose Up

UPDATE head SET schema_version = 11;
