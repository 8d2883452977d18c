-- Stops the replicas of schema 1, which do not notice a migration, and would plan without the fields that they lack.
-- To wait for them would stall a rolling update, which stops an old replica only once a new one is ready.
--
-- Replicas of later schemas stop by themselves. So each later migration need only start with
-- UPDATE head SET schema_version = ..., which also waits for the write that is under way.

-- +goose Up

-- While this waits for a table, as behind a pg_dump, the writes of the replicas that serve wait behind it.
SET LOCAL lock_timeout = '10s';

-- Each of their writes starts by locking hub, and each call of a user's by reading user_tokens.
ALTER TABLE hub RENAME TO head;
ALTER TABLE head ADD COLUMN schema_version BIGINT NOT NULL DEFAULT 2;
ALTER TABLE user_tokens RENAME TO api_tokens;

-- Under the old names they find an error for their logs. They take its class for an outage, so they tell callers to try again.
-- +goose StatementBegin
CREATE FUNCTION refuse_older_hub() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE operator_intervention USING MESSAGE = 'a newer hub has migrated this database; replace this replica with the newer version';
END
$$;
-- +goose StatementEnd
CREATE VIEW hub AS SELECT id, epoch, counter, version FROM head WHERE refuse_older_hub();
CREATE VIEW user_tokens AS SELECT id, user_name, hash, expires_at FROM api_tokens WHERE refuse_older_hub();

-- A replica that loses its lease, or its place in changes, closes its links, watches and tunnels, and fails /readyz.
UPDATE replicas SET expires_at = 0;
DELETE FROM changes;
NOTIFY towline;
