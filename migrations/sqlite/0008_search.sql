-- Which runs have each three characters in their title. Runs join it 128 at a time, which costs far less than one by
-- one, so a search also reads those after the last multiple of 128.
CREATE VIRTUAL TABLE run_titles USING fts5 (
    title, tokenize = 'trigram case_sensitive 1', detail = none, content = '', contentless_delete = 1
);
CREATE VIEW titles_indexed (last) AS SELECT COALESCE(MAX(seq), 0) / 128 * 128 FROM sqlite_sequence WHERE name = 'runs';
INSERT INTO run_titles (rowid, title) SELECT pk, title FROM runs WHERE pk <= (SELECT last FROM titles_indexed);

CREATE TRIGGER index_titles AFTER INSERT ON runs WHEN new.pk % 128 = 0 BEGIN
    INSERT INTO run_titles (rowid, title) SELECT pk, title FROM runs WHERE pk > new.pk - 128 AND pk <= new.pk;
END;
CREATE TRIGGER forget_title AFTER DELETE ON runs BEGIN
    DELETE FROM run_titles WHERE rowid = old.pk;
END;
