-- The SQL here and in the queries is what SQLite and PostgreSQL have in common. Times are Unix
-- milliseconds. A column named record holds a protobuf message, and the columns beside it are the
-- hub's private fields, or copies that queries filter by. KEY_TEXT is text that sorts by its bytes:
-- SQLite takes it for TEXT, and in PostgreSQL it is a domain.

-- +goose Up

-- One row, which every writer locks. The counter numbers stamps, etags, links, events and audit records,
-- in the order of their commits. The version is that of the newest row of changes.
CREATE TABLE hub (
    id      INTEGER PRIMARY KEY CHECK (id = 1),
    epoch   BIGINT NOT NULL,
    counter BIGINT NOT NULL,
    version BIGINT NOT NULL
);
INSERT INTO hub VALUES (1, 0, 0, 0);

-- What recent commits have touched, without gaps. Only PostgreSQL has readers for it.
CREATE TABLE changes (
    version    BIGINT PRIMARY KEY,
    nonce      BIGINT NOT NULL, -- tells it from one of the same version that a failover has lost
    created_at BIGINT NOT NULL,
    record     BYTEA NOT NULL -- towline.store.v1.Changes
);

CREATE TABLE replicas (
    id         KEY_TEXT PRIMARY KEY,
    seniority  BIGINT NOT NULL, -- the counter when it joined
    process    TEXT NOT NULL, -- the application_name of its connections
    expires_at BIGINT NOT NULL, -- by the database's clock
    pass       TEXT NOT NULL, -- what other replicas must show when they call it
    record     BYTEA NOT NULL -- towline.v1.Replica
);

-- The hub's earlier epochs, each with the last counter that it reached in this database.
CREATE TABLE past_epochs (
    epoch        BIGINT PRIMARY KEY,
    last_counter BIGINT NOT NULL
);

CREATE TABLE authorities (
    number      INTEGER PRIMARY KEY,
    created_at  BIGINT NOT NULL,
    certificate BYTEA NOT NULL,
    endorsement BYTEA, -- the same, signed by the one before
    sealed_key  BYTEA, -- only the newest has one
    retired     BOOLEAN NOT NULL
);

CREATE TABLE users (
    name   KEY_TEXT PRIMARY KEY,
    role   INTEGER NOT NULL,
    record BYTEA NOT NULL -- towline.v1.User
);

CREATE TABLE user_tokens (
    id         KEY_TEXT PRIMARY KEY,
    user_name  KEY_TEXT NOT NULL REFERENCES users (name) ON DELETE CASCADE,
    hash       BYTEA NOT NULL,
    expires_at BIGINT NOT NULL
);

-- Browsers that are signed in to the dashboard, and links that would sign one in.
CREATE TABLE sessions (
    id         KEY_TEXT PRIMARY KEY,
    token_id   KEY_TEXT NOT NULL REFERENCES user_tokens (id) ON DELETE CASCADE,
    link       BOOLEAN NOT NULL,
    hash       BYTEA NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX sessions_by_token ON sessions (token_id);

CREATE TABLE join_tokens (
    id         KEY_TEXT PRIMARY KEY,
    hash       BYTEA NOT NULL,
    expires_at BIGINT NOT NULL,
    record     BYTEA NOT NULL -- towline.v1.JoinToken
);

CREATE TABLE clusters (
    name            KEY_TEXT PRIMARY KEY,
    labels          TEXT NOT NULL, -- JSON
    mode            INTEGER NOT NULL,
    purging         BOOLEAN NOT NULL,
    key_fingerprint BYTEA UNIQUE,
    join_token_hash BYTEA,
    detected_labels TEXT NOT NULL, -- keys, separated by spaces
    link_state      INTEGER NOT NULL,
    link_generation BIGINT NOT NULL,
    link_replica    TEXT NOT NULL,
    awaited_until   BIGINT NOT NULL,
    authority       INTEGER NOT NULL, -- the number of the CA that last issued it a certificate
    certified_until BIGINT NOT NULL,
    api_down        BOOLEAN NOT NULL,
    restored        BOOLEAN NOT NULL, -- its agent has not been heard from since a restore
    last_seen_at    BIGINT NOT NULL,
    nodes_digest    BYTEA,
    secrets         TEXT NOT NULL, -- JSON: the digest of each one's blob, by key
    record          BYTEA NOT NULL -- towline.v1.Cluster
);

CREATE INDEX awaited_clusters ON clusters (awaited_until) WHERE link_state = 2;

-- A cluster's Synced condition. It is apart, and small, since a change to a whole fleet writes each row twice.
CREATE TABLE syncs (
    cluster KEY_TEXT PRIMARY KEY REFERENCES clusters (name) ON DELETE CASCADE,
    behind  TEXT NOT NULL, -- names of distributions, separated by spaces
    since   BIGINT NOT NULL
);

CREATE TABLE revoked_keys (
    key_fingerprint BYTEA PRIMARY KEY,
    revoked_at      BIGINT NOT NULL
);

CREATE TABLE nodes (
    cluster KEY_TEXT NOT NULL REFERENCES clusters (name) ON DELETE CASCADE,
    name    KEY_TEXT NOT NULL,
    record  BYTEA NOT NULL, -- towline.v1.Node
    PRIMARY KEY (cluster, name)
);

CREATE TABLE distributions (
    name    KEY_TEXT PRIMARY KEY,
    content BYTEA,
    orphan  BOOLEAN NOT NULL,
    record  BYTEA NOT NULL, -- towline.v1.Distribution
    rollout BYTEA -- towline.store.v1.Progress
);

CREATE TABLE revisions (
    distribution KEY_TEXT NOT NULL REFERENCES distributions (name) ON DELETE CASCADE,
    number       BIGINT NOT NULL,
    content      BYTEA NOT NULL,
    record       BYTEA NOT NULL, -- towline.v1.Revision
    PRIMARY KEY (distribution, number)
);

-- What a revision comes to for the clusters that match one set of its overrides.
CREATE TABLE variants (
    distribution KEY_TEXT NOT NULL,
    number       BIGINT NOT NULL,
    selection    BIGINT NOT NULL, -- a bit for each override
    record       BYTEA NOT NULL, -- towline.store.v1.Variant
    PRIMARY KEY (distribution, number, selection),
    FOREIGN KEY (distribution, number) REFERENCES revisions (distribution, number) ON DELETE CASCADE
);

-- Objects, the recipes and indexes that list them, and clusters' secrets: compressed, then sealed.
CREATE TABLE blobs (
    digest BYTEA PRIMARY KEY,
    sealed BYTEA NOT NULL
);

CREATE TABLE uploads (
    id         KEY_TEXT PRIMARY KEY,
    user_name  KEY_TEXT NOT NULL REFERENCES users (name) ON DELETE CASCADE,
    expires_at BIGINT NOT NULL,
    sealed     BYTEA NOT NULL -- towline.v1.Manifests, compressed
);

-- There is no reference to distributions: a removal outlives its distribution, and an agent may
-- hold one that this hub never had.
CREATE TABLE assignments (
    distribution     KEY_TEXT NOT NULL,
    cluster          KEY_TEXT NOT NULL REFERENCES clusters (name) ON DELETE CASCADE,
    distribution_uid TEXT NOT NULL,
    state            INTEGER NOT NULL,
    offered          BOOLEAN NOT NULL,
    restored         BOOLEAN NOT NULL,
    agent_order      BYTEA, -- towline.agent.v1.Assignment
    held_stamp       BYTEA, -- towline.agent.v1.Stamp
    revision         BIGINT NOT NULL,
    turn             BYTEA, -- towline.store.v1.Turn
    depends_on       TEXT NOT NULL, -- names, separated by spaces
    record           BYTEA NOT NULL, -- towline.v1.Delivery
    PRIMARY KEY (distribution, cluster)
);
CREATE INDEX assignments_by_cluster ON assignments (cluster, distribution);
CREATE INDEX open_assignments ON assignments (cluster) WHERE state IN (1, 7); -- waiting or removing

-- The assignments, counted. Every write keeps it exact, so a distribution's status costs the same in any fleet.
CREATE TABLE tallies (
    distribution     KEY_TEXT NOT NULL,
    distribution_uid KEY_TEXT NOT NULL,
    held             BOOLEAN NOT NULL,
    state            INTEGER NOT NULL,
    reach            INTEGER NOT NULL,
    total            BIGINT NOT NULL,
    PRIMARY KEY (distribution, distribution_uid, held, state, reach)
);

CREATE TABLE events (
    id           BIGINT PRIMARY KEY,
    created_at   BIGINT NOT NULL,
    cluster      KEY_TEXT NOT NULL,
    distribution KEY_TEXT NOT NULL,
    by_user      BOOLEAN NOT NULL,
    record       BYTEA NOT NULL -- towline.v1.Event
);
CREATE INDEX events_by_cluster ON events (cluster, id);
CREATE INDEX events_by_distribution ON events (distribution, id);

CREATE TABLE audit_records (
    id         BIGINT PRIMARY KEY,
    created_at BIGINT NOT NULL,
    user_name  KEY_TEXT NOT NULL,
    cluster    KEY_TEXT NOT NULL,
    weighty    BOOLEAN NOT NULL,
    record     BYTEA NOT NULL -- towline.v1.AuditRecord
);
CREATE INDEX audit_records_by_user ON audit_records (user_name, id);
CREATE INDEX audit_records_by_cluster ON audit_records (cluster, id);
