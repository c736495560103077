-- Chats in which someone has spoken to a host's gateway. One is off until the person gives it an agent.
CREATE TABLE chats (
    key      TEXT PRIMARY KEY,
    agent_id TEXT UNIQUE REFERENCES agents,
    title    TEXT NOT NULL,
    route    TEXT NOT NULL,  -- JSON, with which the gateway finds the chat again after a restart
    seen     REAL NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE schedules (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    name     TEXT NOT NULL UNIQUE COLLATE NOCASE,
    cron     TEXT NOT NULL,
    zone     TEXT NOT NULL,
    action   TEXT NOT NULL CHECK (action IN ('send', 'ask', 'run')),
    target   TEXT NOT NULL,  -- an agent, a channel or a flow
    text     TEXT NOT NULL,  -- the message, or the flow's input as JSON
    folder   TEXT NOT NULL,
    deadline REAL,           -- seconds that a request may stay open
    quiet    INTEGER NOT NULL,
    due      REAL NOT NULL,
    planned  REAL NOT NULL   -- when `due` was worked out, which shows a clock that was set back
) STRICT;

-- Each time that a schedule fired.
CREATE TABLE firings (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    schedule_id INTEGER NOT NULL REFERENCES schedules ON DELETE CASCADE,
    state       TEXT NOT NULL DEFAULT 'running' CHECK (state IN ('running', 'completed', 'failed')),
    time        REAL NOT NULL,
    skipped     INTEGER NOT NULL DEFAULT 0,  -- the times that came, and were let go, while it ran
    subject     TEXT,  -- the id of its message, request or run
    output      TEXT NOT NULL DEFAULT ''
) STRICT;
CREATE INDEX firings_by_schedule ON firings (schedule_id);
CREATE UNIQUE INDEX one_firing_at_a_time ON firings (schedule_id) WHERE state = 'running';
