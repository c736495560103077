-- Code that an agent here has packed for a request. The request is the one that carries this bundle.
CREATE TABLE sent_code (
    sha256       TEXT PRIMARY KEY,
    agent_id     TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    root         TEXT NOT NULL,     -- the checkout that it came from
    tip          TEXT NOT NULL,     -- the commit that was sent
    ref          TEXT NOT NULL,     -- keeps that commit in the repository
    by_tool      INTEGER NOT NULL,
    wants_branch INTEGER NOT NULL,  -- a crew merges the answer's commits itself
    contents     TEXT NOT NULL,     -- `CodeContents` in shared_code.py, as JSON
    time         REAL NOT NULL,
    -- What came of the answer's commits.
    returned     TEXT,
    branch       TEXT,
    problem      TEXT
) STRICT, WITHOUT ROWID;
CREATE INDEX sent_code_by_agent ON sent_code (agent_id);

-- The worktree in which an agent here works on a request's code.
CREATE TABLE request_worktrees (
    seq          INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
    agent_id     TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    folder       TEXT NOT NULL,
    tip          TEXT NOT NULL,
    left_out     TEXT NOT NULL,  -- a JSON list of the paths that are not checked out
    setup        TEXT,           -- `SetupState` in shared_code.py, once it is prepared
    conversation TEXT,           -- a resident's, since a host keeps conversations by folder
    PRIMARY KEY (seq, agent_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX request_worktrees_by_agent ON request_worktrees (agent_id);

CREATE INDEX code_attachments ON attachments (seq) WHERE name = 'tenfour-code.bundle';

-- Which of some commits a machine has: asked of another machine, or by one.
CREATE TABLE commit_queries (
    id          TEXT NOT NULL,
    machine     TEXT NOT NULL,
    is_incoming INTEGER NOT NULL,
    channel_id  TEXT NOT NULL,
    repository  TEXT NOT NULL,
    commits     TEXT NOT NULL,  -- a JSON list, as is `held`
    held        TEXT,
    is_written  INTEGER NOT NULL DEFAULT 0,  -- the query, or the reply to it, is on the link
    time        REAL NOT NULL,
    PRIMARY KEY (id, machine, is_incoming)
) STRICT;
