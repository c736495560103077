-- The saved environment of each piece of work. The variables are in a file outside the store.
CREATE TABLE environments (
    run_id      TEXT UNIQUE REFERENCES runs (id) ON DELETE CASCADE,
    schedule_id INTEGER UNIQUE REFERENCES schedules ON DELETE CASCADE,
    resident_id TEXT UNIQUE REFERENCES residents ON DELETE CASCADE,
    key         BLOB NOT NULL,  -- random; it names the file, and decrypts it
    CHECK ((run_id IS NOT NULL) + (schedule_id IS NOT NULL) + (resident_id IS NOT NULL) = 1)
) STRICT;
