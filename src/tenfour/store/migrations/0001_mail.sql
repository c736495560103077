-- Times are seconds since the epoch. A `life` is the token of a process (see locks.py).

CREATE TABLE agents (
    id           TEXT PRIMARY KEY,
    name         TEXT NOT NULL UNIQUE COLLATE NOCASE,
    named        INTEGER NOT NULL,  -- 0 while the name is a made-up one
    person       INTEGER NOT NULL DEFAULT 0,
    role         TEXT NOT NULL DEFAULT '',
    capabilities TEXT NOT NULL DEFAULT '[]',
    status       TEXT NOT NULL DEFAULT '',
    policy       TEXT NOT NULL DEFAULT 'accept' CHECK (policy IN ('accept', 'hold', 'refuse')),
    unread       INTEGER NOT NULL DEFAULT 0,  -- queued and held deliveries; kept by triggers
    -- Where it was last seen.
    host         TEXT NOT NULL DEFAULT '',
    folder       TEXT NOT NULL DEFAULT '',
    model        TEXT NOT NULL DEFAULT '',
    seat         TEXT UNIQUE,  -- a terminal and folder, so that a restart there finds it again
    seen         REAL,
    parent_id    TEXT REFERENCES agents ON DELETE SET NULL,  -- of a subagent
    watched      REAL,  -- when it was last heard from, while it may hold work and is not stuck
    stuck        INTEGER NOT NULL DEFAULT 0,
    nudged       INTEGER NOT NULL DEFAULT 0,
    -- Of an agent elsewhere: its machine's key, and the state that it last reported.
    machine      TEXT,
    reported     TEXT,
    depth        INTEGER NOT NULL DEFAULT 0  -- of a worker: the launches between it and the person
) STRICT, WITHOUT ROWID;
CREATE UNIQUE INDEX one_person ON agents (person) WHERE person;
CREATE INDEX watched_agents ON agents (watched) WHERE watched IS NOT NULL;

-- A host's conversation, or (with none) a script or command that is connected.
CREATE TABLE sessions (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    agent_id     TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    life         TEXT NOT NULL,
    conversation TEXT,
    working      INTEGER NOT NULL DEFAULT 0,
    wakeable     INTEGER NOT NULL DEFAULT 0,
    woken_for    INTEGER NOT NULL DEFAULT 0,  -- the last message that a wake was tried for
    unguarded    INTEGER NOT NULL DEFAULT 0,  -- its tools run where their edits cannot be followed
    skips_approvals INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX sessions_by_agent ON sessions (agent_id);
CREATE UNIQUE INDEX one_conversation_at_a_time ON sessions (agent_id) WHERE conversation IS NOT NULL;

-- Whom a conversation becomes when it is resumed.
CREATE TABLE conversations (
    id       TEXT PRIMARY KEY,
    agent_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE
) STRICT, WITHOUT ROWID;

CREATE TABLE channels (
    id   TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE
) STRICT, WITHOUT ROWID;

CREATE TABLE members (
    channel_id TEXT NOT NULL REFERENCES channels,
    agent_id   TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    PRIMARY KEY (channel_id, agent_id)
) STRICT, WITHOUT ROWID;

CREATE TABLE messages (
    seq          INTEGER PRIMARY KEY,  -- the order of arrival, whatever the clock says
    id           TEXT NOT NULL UNIQUE,
    kind         TEXT NOT NULL CHECK (kind IN ('message', 'request', 'answer', 'notice')),
    sender_id    TEXT REFERENCES agents,  -- null when Tenfour itself speaks
    recipient_id TEXT REFERENCES agents,
    channel_id   TEXT REFERENCES channels,
    time         REAL NOT NULL,
    reply_to     TEXT,
    thread       TEXT,  -- the first message of the exchange
    key          TEXT,
    expires      REAL,
    due          REAL,  -- when the sweep must next look at it
    withdrawn    INTEGER NOT NULL DEFAULT 0,
    -- If it crosses: the linked channel that carries it, the machine it came from, the one it is for.
    via          TEXT,
    origin       TEXT,
    toward       TEXT,
    body         TEXT NOT NULL,  -- last, so that a scan need not page through it
    CHECK ((recipient_id IS NULL) != (channel_id IS NULL))
) STRICT;
CREATE UNIQUE INDEX one_message_for_each_key ON messages (sender_id, key) WHERE key IS NOT NULL;
CREATE INDEX posts ON messages (channel_id) WHERE channel_id IS NOT NULL;
CREATE INDEX deadlines ON messages (due) WHERE due IS NOT NULL;

CREATE TABLE deliveries (
    seq      INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
    agent_id TEXT NOT NULL REFERENCES agents,
    state    TEXT NOT NULL,
    detail   TEXT NOT NULL DEFAULT '',
    wake     INTEGER NOT NULL,
    taken_by TEXT,  -- the life that is handing it over
    takes    INTEGER NOT NULL DEFAULT 0,
    settled  REAL,
    owed     INTEGER,  -- of mail from elsewhere: whether its machine has yet to hear of this state
    PRIMARY KEY (seq, agent_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX inboxes ON deliveries (agent_id, seq) WHERE state = 'queued';
CREATE INDEX held_mail ON deliveries (seq) WHERE state = 'held';

CREATE TRIGGER count_arrival AFTER INSERT ON deliveries WHEN new.settled IS NULL
BEGIN UPDATE agents SET unread = unread + 1 WHERE id = new.agent_id; END;

CREATE TRIGGER count_settlement AFTER UPDATE OF settled ON deliveries
WHEN old.settled IS NULL AND new.settled IS NOT NULL
BEGIN UPDATE agents SET unread = unread - 1 WHERE id = new.agent_id; END;

CREATE TABLE requests (
    seq      INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
    state    TEXT NOT NULL,
    ended    REAL,
    schema   TEXT,
    progress TEXT,
    answer   TEXT,
    is_goal  INTEGER NOT NULL DEFAULT 0  -- queued again if its owner dies, even when nobody else was asked
) STRICT;
CREATE INDEX open_requests ON requests (seq) WHERE ended IS NULL;

CREATE TABLE attempts (
    seq        INTEGER NOT NULL REFERENCES requests ON DELETE CASCADE,
    number     INTEGER NOT NULL,
    agent_id   TEXT NOT NULL REFERENCES agents,
    session_id INTEGER,  -- with whose end its owner counts as dead; a plain shell has none
    outcome    TEXT,  -- null while it is the current one
    PRIMARY KEY (seq, number)
) STRICT, WITHOUT ROWID;
CREATE UNIQUE INDEX one_owner ON attempts (seq) WHERE outcome IS NULL;

-- Members that turned down a channel's task without ever owning it.
CREATE TABLE declines (
    seq      INTEGER NOT NULL REFERENCES requests ON DELETE CASCADE,
    agent_id TEXT NOT NULL REFERENCES agents,
    PRIMARY KEY (seq, agent_id)
) STRICT, WITHOUT ROWID;

-- Calls that are blocked: until a request ends or, with no `seq`, until their reservations are granted.
CREATE TABLE waits (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    agent_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    life     TEXT NOT NULL,
    seq      INTEGER REFERENCES requests ON DELETE CASCADE
) STRICT;

CREATE TABLE wakes (
    agent_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    waker_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    time     REAL NOT NULL,
    seq      INTEGER NOT NULL  -- the waker's latest message at the time
) STRICT;
CREATE INDEX wakes_by_pair ON wakes (agent_id, waker_id);

-- Pairs that woke each other too often: the second may not wake the first until the person resumes.
CREATE TABLE stopped_loops (
    agent_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    waker_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    PRIMARY KEY (agent_id, waker_id)
) STRICT, WITHOUT ROWID;

-- The feed. It holds names as they were at the time, and no message text.
CREATE TABLE events (
    seq     INTEGER PRIMARY KEY,
    time    REAL NOT NULL,
    kind    TEXT NOT NULL,
    agent   TEXT NOT NULL,
    action  TEXT NOT NULL,
    subject TEXT
) STRICT;

CREATE TABLE machine (
    one           INTEGER PRIMARY KEY CHECK (one = 1),
    paused        INTEGER NOT NULL DEFAULT 0,
    tidied        REAL NOT NULL DEFAULT 0,
    tidied_at_seq INTEGER NOT NULL DEFAULT 0,
    prune_cursor  INTEGER NOT NULL DEFAULT 0
) STRICT;
INSERT INTO machine (one) VALUES (1);
