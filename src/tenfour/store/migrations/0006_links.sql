-- A machine is its Ed25519 public key, in hex.
CREATE TABLE machines (
    key      TEXT PRIMARY KEY,
    label    TEXT NOT NULL UNIQUE COLLATE NOCASE,
    seed     BLOB,  -- the private key, of this machine alone
    allowed  INTEGER NOT NULL DEFAULT 0,
    holding  TEXT CHECK (holding IN ('untold', 'told')),  -- its mail has been held: does the person know?
    heard    REAL,
    patience REAL NOT NULL DEFAULT 180  -- the silence after which its agents count as offline
) STRICT, WITHOUT ROWID;
CREATE UNIQUE INDEX this_machine ON machines (seed IS NULL) WHERE seed IS NOT NULL;
CREATE INDEX agents_elsewhere ON agents (machine) WHERE machine IS NOT NULL;
CREATE INDEX members_by_agent ON members (agent_id);

CREATE TABLE links (
    channel_id  TEXT PRIMARY KEY REFERENCES channels,
    secret      TEXT NOT NULL,
    root        BLOB NOT NULL,  -- the stretched secret
    created     INTEGER NOT NULL,  -- here, rather than joined
    since       REAL NOT NULL,
    closed      REAL,  -- when its last local member left
    first_heard REAL,
    revision    INTEGER NOT NULL DEFAULT 0,  -- counts changes to its floors and to who is admitted
    -- Set once it requires approval.
    owner       TEXT,
    keys        BLOB NOT NULL DEFAULT x'',  -- 32 bytes each, the current one last
    code        TEXT,  -- this machine's, while it waits for approval
    broker      TEXT  -- the URL of NATS, if the channel crosses by that
) STRICT, WITHOUT ROWID;

-- Who may be in a channel that requires approval, by its owner's word.
CREATE TABLE admissions (
    channel_id TEXT NOT NULL REFERENCES links ON DELETE CASCADE,
    machine    TEXT NOT NULL,
    state      TEXT NOT NULL CHECK (state IN ('admitted', 'revoked')),
    time       REAL NOT NULL,
    PRIMARY KEY (channel_id, machine)
) STRICT, WITHOUT ROWID;

-- On the owner, what it gave to the machines that wait.
CREATE TABLE codes (
    code       TEXT PRIMARY KEY,
    channel_id TEXT NOT NULL REFERENCES links ON DELETE CASCADE,
    machine    TEXT NOT NULL,
    time       REAL NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE wrong_codes (time REAL NOT NULL) STRICT;

-- What has to cross, until the background process has made an entry of it.
CREATE TABLE outbox (
    id         INTEGER PRIMARY KEY,
    channel_id TEXT NOT NULL REFERENCES links ON DELETE CASCADE,
    kind       TEXT NOT NULL,
    seq        INTEGER REFERENCES messages ON DELETE CASCADE,
    details    TEXT NOT NULL
) STRICT;
CREATE INDEX outbox_by_message ON outbox (seq) WHERE seq IS NOT NULL;
CREATE INDEX owed_receipts ON deliveries (seq) WHERE owed;

-- One writer's run of numbers. This machine has the entries above `floor`, up to `head`.
CREATE TABLE streams (
    id          INTEGER PRIMARY KEY,
    channel_id  TEXT NOT NULL REFERENCES links ON DELETE CASCADE,
    machine     TEXT NOT NULL,
    incarnation INTEGER NOT NULL,
    toward      TEXT,  -- the one machine that its entries are for
    floor       INTEGER NOT NULL DEFAULT 0,
    head        INTEGER NOT NULL DEFAULT 0,
    written     INTEGER,  -- of this machine's own: the position of the last entry that others must follow
    UNIQUE (channel_id, machine, incarnation)
) STRICT;
CREATE INDEX own_streams ON streams (channel_id, written) WHERE written IS NOT NULL;
CREATE INDEX own_lanes ON streams (channel_id, toward, written) WHERE written IS NOT NULL;

CREATE TABLE entries (
    position   INTEGER PRIMARY KEY AUTOINCREMENT,  -- the order in which this machine took them in
    stream_id  INTEGER NOT NULL REFERENCES streams ON DELETE CASCADE,
    number     INTEGER NOT NULL,
    stored     REAL NOT NULL,
    message_id TEXT,  -- of the message that it carries
    heeded     INTEGER NOT NULL,  -- 0 while its origin is not admitted
    data       BLOB NOT NULL,
    UNIQUE (stream_id, number)
) STRICT;
CREATE INDEX entries_by_message ON entries (message_id) WHERE message_id IS NOT NULL;
CREATE INDEX unheeded_entries ON entries (stream_id) WHERE NOT heeded;

-- Entries that came before what they follow, or before their key.
CREATE TABLE early_entries (
    channel_id  TEXT NOT NULL REFERENCES links ON DELETE CASCADE,
    machine     TEXT NOT NULL,
    incarnation INTEGER NOT NULL,
    number      INTEGER NOT NULL,
    stored      REAL NOT NULL,
    data        BLOB NOT NULL,
    UNIQUE (channel_id, machine, incarnation, number)
) STRICT;

-- Responses to another machine's requests, which that machine has yet to grant.
CREATE TABLE claims (
    seq        INTEGER NOT NULL REFERENCES requests ON DELETE CASCADE,
    agent_id   TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    session_id INTEGER,
    response   TEXT NOT NULL,
    text       TEXT,
    PRIMARY KEY (seq, agent_id)
) STRICT, WITHOUT ROWID;

-- What agents elsewhere have reserved. Each pattern starts with its repository's id.
CREATE TABLE distant_reservations (
    channel_id TEXT NOT NULL REFERENCES links ON DELETE CASCADE,
    agent_id   TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    pattern    TEXT NOT NULL,
    PRIMARY KEY (pattern, agent_id, channel_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX distant_reservations_by_agent ON distant_reservations (agent_id);

CREATE TABLE drops (
    reason TEXT PRIMARY KEY,
    count  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Where members were last reached. `path` and `rtt_ms` hold only while the endpoint's process lives.
CREATE TABLE link_peers (
    channel_id TEXT NOT NULL REFERENCES links ON DELETE CASCADE,
    key        TEXT NOT NULL,
    card       BLOB NOT NULL,
    met        REAL NOT NULL,
    path       TEXT NOT NULL CHECK (path IN ('direct', 'relayed', 'offline')),
    rtt_ms     REAL,
    PRIMARY KEY (channel_id, key)
) STRICT, WITHOUT ROWID;

-- Relays that came with a ticket.
CREATE TABLE link_relays (
    channel_id TEXT NOT NULL REFERENCES links ON DELETE CASCADE,
    relay      TEXT NOT NULL,
    PRIMARY KEY (channel_id, relay)
) STRICT, WITHOUT ROWID;

CREATE TABLE link_endpoint (
    one    INTEGER PRIMARY KEY CHECK (one = 1),
    life   TEXT NOT NULL,
    report TEXT NOT NULL
) STRICT;
