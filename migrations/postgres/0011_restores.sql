-- A dump is loaded by another transaction than the one that this row names, which shows that it was restored.
INSERT INTO settings (name, value) VALUES ('written_by', pg_current_xact_id()::XID::TEXT);
