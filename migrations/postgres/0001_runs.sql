-- The journal. `position` is the run's pk in the high 32 bits and the event's seq in the low 32,
-- so a run's events lie together, and a stale writer's first event collides: that is the fence.
CREATE TABLE events (
    position  BIGINT PRIMARY KEY,
    at        BIGINT NOT NULL,
    iteration BIGINT NOT NULL,
    kind      TEXT NOT NULL,
    payload   TEXT NOT NULL
);

-- `state` is the fold of the journal up to `seq`. Only a run with an owner has later events.
CREATE TABLE runs (
    pk          BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    request_key TEXT,
    title       TEXT NOT NULL,
    lane        TEXT NOT NULL,
    turn_key    TEXT,
    turn_folder TEXT,
    status      TEXT NOT NULL,
    owner       TEXT,
    due_at      BIGINT,
    ended_at    BIGINT,
    seq         BIGINT NOT NULL,
    state       TEXT NOT NULL
);
CREATE UNIQUE INDEX runs_by_request_key ON runs (request_key) WHERE request_key IS NOT NULL;
CREATE INDEX runs_by_status ON runs (status, pk);
CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX runs_by_due ON runs (lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX runs_by_end ON runs (ended_at, pk) WHERE ended_at IS NOT NULL;
-- A run holds its turns for as long as it has an owner.
CREATE UNIQUE INDEX runs_turn_key ON runs (turn_key) WHERE owner IS NOT NULL AND turn_key IS NOT NULL;
CREATE UNIQUE INDEX runs_turn_folder ON runs (turn_folder) WHERE owner IS NOT NULL AND turn_folder IS NOT NULL;

-- Apart from `runs`, so that refreshing a run's state does not write its spec again.
CREATE TABLE run_specs (
    run    BIGINT PRIMARY KEY,
    origin TEXT NOT NULL,
    spec   TEXT NOT NULL
);

CREATE TABLE run_labels (
    label TEXT NOT NULL,
    run   BIGINT NOT NULL,
    PRIMARY KEY (label, run)
);

-- `asker` is `runs/ID` or `queues/NAME`.
CREATE TABLE decisions (
    pk         BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    asker      TEXT NOT NULL,
    name       TEXT NOT NULL,
    status     TEXT NOT NULL,
    expires_at BIGINT,
    body       TEXT NOT NULL,
    UNIQUE (asker, name)
);
CREATE INDEX decisions_by_status ON decisions (status, pk);
CREATE INDEX decisions_by_expiry ON decisions (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
