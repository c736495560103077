-- The background process, of which a home has at most one.
CREATE TABLE background (
    one      INTEGER PRIMARY KEY CHECK (one = 1),
    life     TEXT,
    pid      INTEGER,
    stopping INTEGER NOT NULL DEFAULT 0,
    called   REAL  -- when one was last started, until it reports in
) STRICT;
INSERT INTO background (one) VALUES (1);

-- Agents that the background process launches whenever they have mail.
CREATE TABLE residents (
    agent_id     TEXT PRIMARY KEY REFERENCES agents,
    worker       TEXT NOT NULL,
    folder       TEXT NOT NULL,
    profile      TEXT,
    conversation TEXT,
    trouble      TEXT  -- why its last launch failed
) STRICT, WITHOUT ROWID;

-- Written as it happens, so that a crash forgets none of it.
CREATE TABLE spending (
    run      INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    time     REAL NOT NULL,
    by_tool  INTEGER NOT NULL,
    launches INTEGER NOT NULL,
    tokens   INTEGER NOT NULL,
    cost     REAL NOT NULL
) STRICT;
CREATE INDEX spending_by_run ON spending (run);
CREATE INDEX launches_by_tools ON spending (time) WHERE by_tool AND launches;

-- Runs that the background process is to take further, once nobody else drives them.
CREATE TABLE errands (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    run      INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    agent_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,  -- who is told how it ends
    action   TEXT NOT NULL CHECK (action IN ('resume', 'retry', 'skip')),
    step     TEXT
) STRICT;

-- Flow files that the person lets tools start.
CREATE TABLE allowed_flows (
    file   TEXT PRIMARY KEY,
    name   TEXT NOT NULL COLLATE NOCASE,
    digest TEXT NOT NULL
) STRICT, WITHOUT ROWID;
