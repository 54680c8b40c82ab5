-- The page's sessions and one-time codes. `digest` is the SHA-256 of the secret, which itself is never stored.
-- `token` is the digest of the token that it stands for; a code with none stands for the server's own.
CREATE TABLE passes (
    digest     TEXT PRIMARY KEY,
    kind       TEXT NOT NULL,
    token      TEXT,
    expires_at BIGINT NOT NULL
);

-- For a run's newest decisions.
CREATE INDEX decisions_by_asker ON decisions (asker, pk);
