-- An index of the runs. All that happened in one is in its entries.
CREATE TABLE runs (
    seq        INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    flow       TEXT NOT NULL,
    parent     TEXT,  -- the run that it was forked from, which may be on another machine
    state      TEXT NOT NULL,
    life       TEXT,  -- the one process that drives it
    time       REAL NOT NULL,
    ended      REAL,
    bytes      INTEGER NOT NULL,  -- of its entries, when it last stopped
    stopping   INTEGER NOT NULL DEFAULT 0,  -- its driver has been asked, from elsewhere, to stop
    has_goals  INTEGER NOT NULL DEFAULT 0,
    starter_id TEXT REFERENCES agents ON DELETE SET NULL,
    CHECK ((state = 'running') = (life IS NOT NULL))
) STRICT;

CREATE TABLE run_entries (
    seq   INTEGER PRIMARY KEY,
    run   INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    time  REAL NOT NULL,
    step  TEXT NOT NULL,  -- empty for the run itself
    state TEXT NOT NULL,
    data  ANY NOT NULL    -- JSON as text or, if it is large, as a zlib blob
) STRICT;
CREATE INDEX entries_by_run ON run_entries (run);

CREATE TRIGGER entries_never_change BEFORE UPDATE ON run_entries
BEGIN SELECT raise(ABORT, 'a record is append-only'); END;

CREATE TRIGGER entries_go_only_with_their_run BEFORE DELETE ON run_entries
WHEN EXISTS (SELECT 1 FROM runs WHERE seq = old.run)
BEGIN SELECT raise(ABORT, 'a record is append-only'); END;
