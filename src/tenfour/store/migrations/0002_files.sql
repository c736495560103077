CREATE TABLE checkouts (
    root       TEXT PRIMARY KEY,
    repository TEXT NOT NULL,    -- the same for its worktrees and clones
    log_read   INTEGER NOT NULL  -- how much of its reflog has been searched for commits
) STRICT, WITHOUT ROWID;

CREATE TABLE reservations (
    id         INTEGER PRIMARY KEY,
    agent_id   TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    session_id INTEGER REFERENCES sessions ON DELETE CASCADE,
    wait_id    INTEGER REFERENCES waits ON DELETE CASCADE,  -- set while it is only queued for
    path       TEXT NOT NULL,
    pattern    TEXT NOT NULL,
    root       TEXT NOT NULL,
    shared     INTEGER NOT NULL,
    reason     TEXT NOT NULL,
    time       REAL NOT NULL,
    expires    REAL,
    CHECK (coalesce(session_id, wait_id, expires) IS NOT NULL)  -- something must end it
) STRICT;
CREATE INDEX reservations_by_agent ON reservations (agent_id, path);
CREATE INDEX reservations_by_session ON reservations (session_id) WHERE session_id IS NOT NULL;
CREATE INDEX reservations_by_wait ON reservations (wait_id) WHERE wait_id IS NOT NULL;
CREATE INDEX terms ON reservations (expires) WHERE expires IS NOT NULL;

-- What a reservation covers: an absolute pattern and, in a repository, one that starts with its id.
-- Every path that a pattern covers starts with `head` and ends with `tail`.
CREATE TABLE spans (
    reservation_id INTEGER NOT NULL REFERENCES reservations ON DELETE CASCADE,
    pattern        TEXT NOT NULL,
    head           TEXT NOT NULL,
    tail           TEXT NOT NULL,
    PRIMARY KEY (reservation_id, pattern)
) STRICT, WITHOUT ROWID;
CREATE INDEX anchors ON spans (head, tail);

-- Notices of broken reservations, which must reach their agent before its next edit.
CREATE TABLE losses (
    seq INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE
) STRICT;

-- Who last changed what. Both patterns are as in `spans`, for that one path.
CREATE TABLE edits (
    pattern  TEXT NOT NULL,
    agent_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    twin     TEXT,
    path     TEXT NOT NULL,
    head     TEXT,  -- the commit that it was made on top of
    root     TEXT NOT NULL,
    time     REAL NOT NULL,
    PRIMARY KEY (pattern, agent_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX edits_by_twin ON edits (twin) WHERE twin IS NOT NULL;
CREATE INDEX edits_by_root ON edits (root);

-- What an agent has been warned of, and need not hear again.
CREATE TABLE warnings (
    agent_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    subject  TEXT NOT NULL,
    time     REAL NOT NULL,
    PRIMARY KEY (agent_id, subject)
) STRICT, WITHOUT ROWID;

-- Tool calls that were let through and have not ended.
CREATE TABLE tool_calls (
    session_id INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    id         TEXT NOT NULL,
    is_shell   INTEGER NOT NULL,
    expected   TEXT NOT NULL,  -- JSON: the files that it may change, as they were, and where it may commit
    PRIMARY KEY (session_id, id)
) STRICT, WITHOUT ROWID;
