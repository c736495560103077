-- How a channel stands with its broker.
CREATE TABLE fleets (
    channel_id TEXT PRIMARY KEY REFERENCES links ON DELETE CASCADE,
    stream     TEXT NOT NULL DEFAULT '',  -- when the broker made it, which tells it from one that was lost
    sent       INTEGER NOT NULL DEFAULT 0,  -- the position up to which it has taken our entries
    shared     INTEGER NOT NULL DEFAULT 0,  -- how far we have read what is for everyone
    private    INTEGER NOT NULL DEFAULT 0,  -- and what is for this machine
    -- These hold only while the process with this life does.
    life       TEXT NOT NULL DEFAULT '',
    copies     INTEGER NOT NULL DEFAULT 0,
    trouble    TEXT NOT NULL DEFAULT ''
) STRICT, WITHOUT ROWID;
