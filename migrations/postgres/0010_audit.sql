-- When it was answered, or asked if nobody answered; 0 while it is pending. It joins the index on
-- status, so that the audit needs no index of its own, which every answer would have to write.
ALTER TABLE decisions ADD COLUMN settled_at BIGINT NOT NULL DEFAULT 0;
-- The JSON functions refuse an escaped NUL.
UPDATE decisions SET settled_at = (
    SELECT 1000 * extract(epoch FROM COALESCE(fields ->> 'decided_at', fields ->> 'created_at')::TIMESTAMPTZ)
    FROM CAST(replace(body, 'u0000', 'u0020') AS JSON) AS fields
) WHERE status <> 'pending';
DROP INDEX decisions_by_status;
CREATE INDEX decisions_by_status ON decisions (status, settled_at, pk);

-- What the audit keeps of deleted runs and queues. `pk` is the one that the decision had.
CREATE TABLE kept_decisions (
    pk         BIGINT PRIMARY KEY,
    settled_at BIGINT NOT NULL,
    run        BIGINT,
    body       TEXT NOT NULL
);
CREATE INDEX kept_decisions_by_time ON kept_decisions (settled_at, pk);
CREATE INDEX kept_decisions_by_run ON kept_decisions (run);

-- Only the fields of `run_specs` that an entry shows.
CREATE TABLE kept_runs (
    run    BIGINT PRIMARY KEY,
    origin TEXT NOT NULL,
    spec   TEXT NOT NULL
);
