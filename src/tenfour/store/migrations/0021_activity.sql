-- What agents on this machine were told, did and said. Secrets are masked.
CREATE TABLE activity (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    agent_id   TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    project_id TEXT NOT NULL,  -- where it happened; a worker's folder may be gone by now
    time       REAL NOT NULL,
    kind       TEXT NOT NULL,
    -- Set while a tool call runs, or while a question waits for the user.
    open_in    INTEGER REFERENCES sessions ON DELETE SET NULL,
    call_id    TEXT NOT NULL,
    action     TEXT,  -- of a tool call
    path       TEXT NOT NULL,
    text       TEXT NOT NULL
) STRICT;
CREATE INDEX activity_by_agent ON activity (agent_id, seq);
CREATE INDEX open_activity ON activity (open_in) WHERE open_in IS NOT NULL;

ALTER TABLE sessions ADD COLUMN host_pid INTEGER;
-- Of a worker's launch: the kinds of activity that are read from its output, as a JSON list.
ALTER TABLE sessions ADD COLUMN printed_kinds TEXT;

-- Messages that the user typed.
CREATE TABLE user_messages (
    seq INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE
) STRICT;

-- What still needs the user, and has been shown on their desktop.
CREATE TABLE notified_needs (
    key TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;

-- The process that sends desktop notifications, and whether there is news for it.
CREATE TABLE desktop_notifier (
    life      TEXT,
    started   REAL,  -- while that process has not registered yet
    has_news  INTEGER NOT NULL DEFAULT 0,
    last_sent REAL
) STRICT;
INSERT INTO desktop_notifier DEFAULT VALUES;
