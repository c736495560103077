-- A token that was made before this names no channel, and is not allowed.
ALTER TABLE tokens ADD COLUMN allowed INTEGER NOT NULL DEFAULT 0;  -- its mail is not held
ALTER TABLE tokens ADD COLUMN suspended INTEGER NOT NULL DEFAULT 0;  -- by a restore

CREATE TABLE token_channels (
    token_id TEXT NOT NULL REFERENCES tokens ON DELETE CASCADE,
    name     TEXT NOT NULL COLLATE NOCASE,  -- the channel need not exist yet
    PRIMARY KEY (token_id, name)
) STRICT, WITHOUT ROWID;

-- The token that a message was sent with. This outlasts the token, and is a table so that bodies stay last.
CREATE TABLE token_messages (
    seq      INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
    token_id TEXT NOT NULL
) STRICT;

-- Why a copy is held on this machine, or that the user has released it.
ALTER TABLE deliveries ADD COLUMN hold TEXT CHECK (hold IN ('policy', 'machine', 'token', 'released'));
UPDATE deliveries SET hold = iif(detail LIKE '%pairing allow%', 'machine', 'policy')
WHERE state = 'held' AND agent_id IN (SELECT id FROM agents WHERE machine IS NULL);
UPDATE deliveries SET hold = 'released' WHERE state = 'queued' AND detail = 'released by the person';

-- Machines and tokens whose mail has been held, so that the user is told once of each.
CREATE TABLE held_sources (
    source TEXT PRIMARY KEY,  -- a machine's key or a token's id
    cause  TEXT NOT NULL CHECK (cause IN ('machine', 'token')),
    told   INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;
INSERT INTO held_sources SELECT key, 'machine', holding = 'told' FROM machines WHERE holding IS NOT NULL;
ALTER TABLE machines DROP COLUMN holding;

-- The file that this database was last opened in. In a backup it is a value that no file has.
ALTER TABLE machine ADD COLUMN file_id TEXT;
ALTER TABLE machine ADD COLUMN restored REAL;  -- when it was last found in another file

-- How many entries each run had at that time.
CREATE TABLE restored_runs (
    run     INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    entries INTEGER NOT NULL
) STRICT;

-- Nothing but a charter crosses a paused link.
ALTER TABLE links ADD COLUMN paused INTEGER NOT NULL DEFAULT 0;

-- Tasks that this home may have granted in the time that a restore undid.
CREATE TABLE frozen_tasks (
    seq INTEGER PRIMARY KEY REFERENCES requests ON DELETE CASCADE
) STRICT;

-- The latest response to such a task from each agent elsewhere that is not known to own it.
CREATE TABLE deferred_responses (
    seq      INTEGER NOT NULL REFERENCES frozen_tasks ON DELETE CASCADE,
    agent_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    response TEXT NOT NULL,
    text     TEXT,
    PRIMARY KEY (seq, agent_id)
) STRICT, WITHOUT ROWID;
