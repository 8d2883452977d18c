-- Freezes and pins.

-- +goose Up

UPDATE head SET schema_version = 10;
