-- Wakes and jobs are claimed and confirmed alike. An `undelivered` row is claimed for as long as
-- `lease_until` lies ahead, so a claim lapses with no write. `nonce` tells one claim from the next.
CREATE TABLE wakes (
    pk           INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL UNIQUE,
    kind         TEXT NOT NULL,
    recipient    TEXT NOT NULL,
    run_id       TEXT,
    subject      TEXT,
    payload      TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    status       TEXT NOT NULL DEFAULT 'undelivered',
    claims       BIGINT NOT NULL DEFAULT 0,
    owner        TEXT,
    nonce        TEXT,
    lease        BIGINT NOT NULL DEFAULT 0,
    lease_until  BIGINT NOT NULL DEFAULT 0,
    delivered_at BIGINT,
    next_push_at BIGINT NOT NULL DEFAULT 0,
    attempts     TEXT NOT NULL DEFAULT '[]'
);
CREATE INDEX wakes_by_status ON wakes (status, pk);
CREATE INDEX wakes_by_recipient ON wakes (recipient, status, pk);
CREATE INDEX wakes_claimed ON wakes (lease_until) WHERE lease_until > 0;
CREATE INDEX wakes_to_push ON wakes (recipient, next_push_at, pk) WHERE status = 'undelivered';
CREATE INDEX wakes_to_withdraw ON wakes (subject) WHERE kind = 'decision_request';

CREATE TABLE recipients (
    pk     INTEGER PRIMARY KEY AUTOINCREMENT,
    name   TEXT NOT NULL UNIQUE,
    pushed BIGINT NOT NULL,
    body   TEXT NOT NULL
);

-- A call of a `worker` hook. `node` is the process that waits for its `answer`.
CREATE TABLE jobs (
    pk           INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL UNIQUE,
    run          BIGINT NOT NULL,
    node         TEXT NOT NULL,
    worker       TEXT NOT NULL,
    phase        TEXT NOT NULL,
    max_claims   BIGINT NOT NULL,
    status       TEXT NOT NULL DEFAULT 'undelivered',
    claims       BIGINT NOT NULL DEFAULT 0,
    owner        TEXT,
    nonce        TEXT,
    lease        BIGINT NOT NULL DEFAULT 0,
    lease_until  BIGINT NOT NULL DEFAULT 0,
    delivered_at BIGINT,
    answer       TEXT,
    brief        TEXT NOT NULL
);
CREATE INDEX jobs_by_run ON jobs (run);
CREATE INDEX jobs_to_offer ON jobs (worker, pk) WHERE status = 'undelivered';
