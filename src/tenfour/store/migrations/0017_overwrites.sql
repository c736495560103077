ALTER TABLE edits ADD COLUMN changed INTEGER;  -- the file's change time afterwards, in nanoseconds
ALTER TABLE edits ADD COLUMN certain INTEGER NOT NULL DEFAULT 1;  -- 0 if another's command was running too
ALTER TABLE edits ADD COLUMN committed INTEGER NOT NULL DEFAULT 0;
CREATE INDEX open_edits ON edits (root, agent_id, time) WHERE NOT committed;
CREATE INDEX edits_by_path ON edits (path);
CREATE INDEX reservations_by_root ON reservations (root, agent_id, time) WHERE wait_id IS NULL;

-- When an agent's last session ended. Its edits stay watched for a while after that.
CREATE TABLE exits (
    agent_id TEXT PRIMARY KEY REFERENCES agents ON DELETE CASCADE,
    time     REAL NOT NULL
) STRICT, WITHOUT ROWID;

-- Tool calls that can write, once for each checkout, until it is known what they changed.
CREATE TABLE observed_calls (
    id           TEXT NOT NULL,
    root         TEXT NOT NULL,
    agent_id     TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    session_id   INTEGER,  -- not a reference, since a command can outlast its session
    call_id      TEXT NOT NULL,  -- the host's id
    state        TEXT NOT NULL CHECK (state IN ('starting', 'running', 'background', 'ended')),
    is_shell     INTEGER NOT NULL,
    detached     INTEGER NOT NULL,
    began        INTEGER NOT NULL,  -- by the file system's clock, in nanoseconds, as is `ended`
    ended        INTEGER,
    time         REAL NOT NULL,
    named_paths  TEXT NOT NULL,  -- JSON
    processes    TEXT NOT NULL,  -- JSON: the ids that were there before it or, in the background, its own
    PRIMARY KEY (root, id)
) STRICT;

-- Each watched file as it was last seen. A version is a mode and the digest of a copy, or '' for no file.
CREATE TABLE file_versions (
    root    TEXT NOT NULL,
    path    BLOB NOT NULL,
    stamp   TEXT NOT NULL,  -- its times, size and inode
    version TEXT NOT NULL,
    PRIMARY KEY (root, path)
) STRICT, WITHOUT ROWID;

-- Each change of a watched file. The changes that one command made share an id.
CREATE TABLE overwrites (
    seq          INTEGER PRIMARY KEY,
    id           TEXT NOT NULL,
    root         TEXT NOT NULL,
    path         BLOB NOT NULL,
    owner_id     TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    by_id        TEXT REFERENCES agents ON DELETE SET NULL,
    by_was_owner INTEGER NOT NULL,
    cause        TEXT NOT NULL,
    old          TEXT NOT NULL,
    new          TEXT NOT NULL,
    time         REAL NOT NULL,
    undone       INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX overwrites_by_id ON overwrites (id);

-- Notices that go into the next tool result, ahead of any other mail.
CREATE TABLE urgent_notices (
    seq INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE
) STRICT;
