-- The same tables as 00002_fence.postgres.sql gives. The lock on the data folder keeps older hubs away.

-- +goose Up

ALTER TABLE hub RENAME TO head;
ALTER TABLE head ADD COLUMN schema_version BIGINT NOT NULL DEFAULT 2;
ALTER TABLE user_tokens RENAME TO api_tokens;
