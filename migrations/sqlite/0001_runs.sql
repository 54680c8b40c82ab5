-- The journal. `position` is the run's pk in the high 32 bits and the event's seq in the low 32,
-- so a stale writer's first event collides: that is the fence.
--
-- A commit writes each page that it touches, whole. So events lie in the order written, and their positions gather
-- in a small table before they are filed in the large one, in which every run has pages of its own.
CREATE TABLE event_rows (
    pk        INTEGER PRIMARY KEY,
    at        BIGINT NOT NULL,
    iteration BIGINT NOT NULL,
    kind      TEXT NOT NULL,
    payload   TEXT NOT NULL
);
CREATE TABLE recent_positions (position BIGINT PRIMARY KEY, pk BIGINT NOT NULL) WITHOUT ROWID;
CREATE TABLE filed_positions (position BIGINT PRIMARY KEY, pk BIGINT NOT NULL) WITHOUT ROWID;

-- A query that orders by `position` must also select it, or SQLite sorts instead of merging the two.
CREATE VIEW events AS
    SELECT position, at, iteration, kind, payload FROM filed_positions CROSS JOIN event_rows USING (pk)
    UNION ALL
    SELECT position, at, iteration, kind, payload FROM recent_positions CROSS JOIN event_rows USING (pk);

CREATE TRIGGER add_event INSTEAD OF INSERT ON events BEGIN
    SELECT RAISE(ABORT, 'the position is taken') FROM filed_positions WHERE position = new.position;
    INSERT INTO event_rows (at, iteration, kind, payload) VALUES (new.at, new.iteration, new.kind, new.payload);
    INSERT INTO recent_positions VALUES (new.position, last_insert_rowid());
END;
CREATE TRIGGER file_positions AFTER INSERT ON recent_positions WHEN new.pk % 1024 = 0 BEGIN
    INSERT INTO filed_positions SELECT position, pk FROM recent_positions;
    DELETE FROM recent_positions WHERE pk <= new.pk;
END;

-- `state` is the fold of the journal up to `seq`. Only a run with an owner has later events.
CREATE TABLE runs (
    pk          INTEGER PRIMARY KEY AUTOINCREMENT,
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
    run    INTEGER PRIMARY KEY,
    origin TEXT NOT NULL,
    spec   TEXT NOT NULL
);

CREATE TABLE run_labels (
    label TEXT NOT NULL,
    run   BIGINT NOT NULL,
    PRIMARY KEY (label, run)
) WITHOUT ROWID;

-- `asker` is `runs/ID` or `queues/NAME`.
CREATE TABLE decisions (
    pk         INTEGER PRIMARY KEY AUTOINCREMENT,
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
