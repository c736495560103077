-- Each content that is in the home's folder `attachments`, once, however many messages carry it.
CREATE TABLE attachment_contents (
    sha256 TEXT PRIMARY KEY,
    size   INTEGER NOT NULL,
    file   TEXT NOT NULL,  -- its name in that folder
    stored REAL NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE attachments (
    id       INTEGER PRIMARY KEY,
    seq      INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
    -- The message's own; or, of a request, its answer's, or that of a response to the asker's machine.
    part     TEXT NOT NULL CHECK (part IN ('message', 'answer', 'response')),
    name     TEXT NOT NULL,
    size     INTEGER NOT NULL,
    sha256   TEXT NOT NULL,
    state    TEXT NOT NULL,  -- `AttachmentState` in core/states.py
    -- Of a file from another machine: that machine, the linked channel, and the message that it knows it by.
    source   TEXT,
    via      TEXT,
    known_as TEXT,
    wanted   INTEGER NOT NULL DEFAULT 0  -- `save` has asked for it, or the asker's machine has yet to fetch it
) STRICT;
CREATE INDEX attachments_by_message ON attachments (seq);
CREATE INDEX attachments_by_content ON attachments (sha256);
CREATE INDEX remote_attachments ON attachments (size) WHERE state = 'remote';

-- The files of a response that is not yet granted, as a JSON list of name, size and SHA-256.
ALTER TABLE claims ADD COLUMN files TEXT NOT NULL DEFAULT '[]';
ALTER TABLE deferred_responses ADD COLUMN files TEXT NOT NULL DEFAULT '[]';

-- What a machine's Tenfour can do beyond 0.1.0, as a JSON list from its roster.
ALTER TABLE machines ADD COLUMN features TEXT NOT NULL DEFAULT '[]';

-- Why files cannot cross a channel's broker, while its mail may.
ALTER TABLE fleets ADD COLUMN file_trouble TEXT NOT NULL DEFAULT '';
