CREATE TABLE wakes (
    pk         INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    kind       TEXT NOT NULL,
    recipient  TEXT NOT NULL,
    run_id     TEXT,
    subject    TEXT,
    payload    TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    status     TEXT NOT NULL DEFAULT 'undelivered'
);
CREATE INDEX wakes_to_withdraw ON wakes (subject) WHERE kind = 'decision_request' AND status IN ('undelivered', 'claimed');
