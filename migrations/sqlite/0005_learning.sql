-- Named memories. One is bounded, and is read and written whole.
CREATE TABLE memories (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
);
