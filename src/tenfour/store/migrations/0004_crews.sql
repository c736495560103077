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
    host         TEXT NOT NULL,
    folder       TEXT NOT NULL,
    profile      TEXT,
    conversation TEXT,
    woken_for    INTEGER NOT NULL DEFAULT 0,  -- the last message that it was launched for
    trouble      TEXT                         -- why its last launch failed
) STRICT, WITHOUT ROWID;
