-- `digest` is the SHA-256 of the token, which itself is never stored.
CREATE TABLE tokens (
    pk     INTEGER PRIMARY KEY AUTOINCREMENT,
    name   TEXT NOT NULL UNIQUE,
    digest TEXT NOT NULL UNIQUE,
    body   TEXT NOT NULL
);
