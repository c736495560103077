-- A revoked token is deleted.
CREATE TABLE tokens (
    id      TEXT PRIMARY KEY,
    hash    BLOB NOT NULL UNIQUE,
    agent   TEXT NOT NULL COLLATE NOCASE,  -- a name, whichever agent has it
    flows   TEXT NOT NULL,                 -- a JSON list of names
    handoff INTEGER NOT NULL,
    time    REAL NOT NULL
) STRICT;

-- Runs that another program asked this home for.
CREATE TABLE served_runs (
    run     INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    agent   TEXT NOT NULL COLLATE NOCASE,
    key     TEXT,
    resumes INTEGER NOT NULL,  -- whether the next server goes on with it, if it is cut off
    UNIQUE (agent, key)
) STRICT;

-- What models wrote in served runs, piece by piece, so that a stream can be resumed.
CREATE TABLE run_tokens (
    seq   INTEGER PRIMARY KEY,
    run   INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    entry INTEGER NOT NULL,  -- the run's latest entry at that moment
    time  REAL NOT NULL,
    step  TEXT NOT NULL,
    text  TEXT NOT NULL
) STRICT;
CREATE INDEX tokens_by_run ON run_tokens (run);

-- Each time that a run left this home or came to it. It outlasts the run, so that a late repeat is known.
CREATE TABLE handoffs (
    run  TEXT NOT NULL,
    hop  INTEGER NOT NULL,  -- counts the run's hand-offs, across homes
    url  TEXT,              -- where it went; null if it came
    sent INTEGER NOT NULL,  -- whether the other end may have it
    PRIMARY KEY (run, hop)
) STRICT, WITHOUT ROWID;
