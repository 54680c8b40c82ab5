-- A process that may own runs. It is dead once its row is gone, and its id never comes back.
CREATE TABLE nodes (
    id         TEXT PRIMARY KEY,
    serves     BOOLEAN NOT NULL,
    lease      INTERVAL NOT NULL,
    renewed_at TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp()
);

-- Each transaction leaves one, so that a commit whose answer was lost can be looked up.
CREATE TABLE commit_receipts (
    id        TEXT PRIMARY KEY,
    committed BOOLEAN NOT NULL,
    at        TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp()
);

-- Hook output. `start` is the chunk's offset in its log; `nonce` lets an insert be repeated.
CREATE TABLE log_chunks (
    run   BIGINT NOT NULL,
    name  TEXT NOT NULL,
    start BIGINT NOT NULL,
    nonce BIGINT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (run, name, start)
);

CREATE TABLE prompts (
    run   BIGINT NOT NULL,
    name  TEXT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (run, name)
);

-- Writers of the journal share a lock, which an input that keeps being outrun takes for itself.
-- Locking the table instead would queue every writer behind a vacuum.
CREATE FUNCTION share_journal() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(TG_RELID::BIGINT);
    RETURN NULL;
END $$;
CREATE TRIGGER share_journal BEFORE INSERT ON events FOR EACH STATEMENT EXECUTE FUNCTION share_journal();

-- A run's or a queue's key names its folders, and a data folder may hold another database's. So the high bits,
-- which an event's position leaves out, are drawn for each database.
SELECT setval(pg_get_serial_sequence('runs', 'pk'), (1 + floor(random() * 2000000)::BIGINT) << 32);
SELECT setval(pg_get_serial_sequence('queues', 'pk'), (SELECT last_value FROM runs_pk_seq));
