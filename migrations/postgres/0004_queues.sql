-- Whoever changes a queue, its tasks or its ledger first locks the queue's row.
CREATE TABLE queues (
    pk     BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name   TEXT NOT NULL UNIQUE,
    lane   TEXT NOT NULL,
    due_at BIGINT,
    state  TEXT NOT NULL
);
CREATE INDEX queues_by_due ON queues (lane, due_at) WHERE due_at IS NOT NULL;

-- Apart from `queues`, so that saving a queue's state does not write its spec again.
CREATE TABLE queue_settings (
    queue    BIGINT PRIMARY KEY,
    settings TEXT NOT NULL
);

-- `unmet` counts its rows in `task_needs`. `retry_at` is cleared once it has passed.
CREATE TABLE tasks (
    pk       BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue    BIGINT NOT NULL,
    id       TEXT COLLATE "C" NOT NULL,
    status   TEXT NOT NULL,
    unmet    BIGINT NOT NULL,
    retry_at BIGINT,
    failures BIGINT NOT NULL,
    priority DOUBLE PRECISION NOT NULL,
    effort   DOUBLE PRECISION NOT NULL,
    task     TEXT NOT NULL,
    progress TEXT NOT NULL,
    UNIQUE (queue, id)
);
CREATE INDEX tasks_by_status ON tasks (queue, status, pk);
CREATE INDEX tasks_ready ON tasks (queue, failures, priority DESC, effort, id)
    WHERE status = 'pending' AND unmet = 0 AND retry_at IS NULL;
CREATE INDEX tasks_blocked ON tasks (queue, id) WHERE status = 'pending' AND unmet > 0;
CREATE INDEX tasks_by_retry ON tasks (queue, retry_at) WHERE retry_at IS NOT NULL;

-- The dependencies that are not done yet.
CREATE TABLE task_needs (
    queue BIGINT NOT NULL,
    needs TEXT COLLATE "C" NOT NULL,
    task  TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (queue, needs, task)
);

-- What runs have told their queues. A row is added with the run's events, and removed with the change to its task.
CREATE TABLE task_reports (
    pk     BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue  BIGINT NOT NULL,
    report TEXT NOT NULL
);

CREATE TABLE ledger (
    queue  BIGINT NOT NULL,
    serial BIGINT NOT NULL,
    line   TEXT NOT NULL,
    PRIMARY KEY (queue, serial)
);

CREATE TABLE loops (
    pk      BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name    TEXT NOT NULL UNIQUE,
    lane    TEXT NOT NULL,
    next_at BIGINT,
    body    TEXT NOT NULL
);
CREATE INDEX loops_by_next ON loops (lane, next_at) WHERE next_at IS NOT NULL;
