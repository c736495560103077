-- The size of each inbox. The limit is a copy of a setting, which each tidy refreshes.
ALTER TABLE machine ADD COLUMN inbox_bytes INTEGER NOT NULL DEFAULT 268435456;
ALTER TABLE agents ADD COLUMN unread_bytes INTEGER NOT NULL DEFAULT 0;
UPDATE agents SET unread_bytes = waiting.bytes FROM (
    SELECT agent_id, sum(octet_length(body)) AS bytes FROM deliveries JOIN messages USING (seq)
    WHERE settled IS NULL GROUP BY agent_id
) AS waiting WHERE id = waiting.agent_id;

DROP TRIGGER count_arrival;
CREATE TRIGGER count_arrival AFTER INSERT ON deliveries WHEN new.settled IS NULL
BEGIN
    UPDATE agents SET unread = unread + 1,
        unread_bytes = unread_bytes + (SELECT octet_length(body) FROM messages WHERE seq = new.seq)
    WHERE id = new.agent_id;
END;

DROP TRIGGER count_settlement;
CREATE TRIGGER count_settlement AFTER UPDATE OF settled ON deliveries
WHEN old.settled IS NULL AND new.settled IS NOT NULL
BEGIN
    UPDATE agents SET unread = unread - 1,
        unread_bytes = unread_bytes - (SELECT octet_length(body) FROM messages WHERE seq = new.seq)
    WHERE id = new.agent_id;
END;

CREATE TRIGGER count_removal AFTER DELETE ON deliveries WHEN old.settled IS NULL
BEGIN
    UPDATE agents SET unread = unread - 1,
        unread_bytes = unread_bytes - coalesce((SELECT octet_length(body) FROM messages WHERE seq = old.seq), 0)
    WHERE id = old.agent_id;
END;

-- Inboxes that have refused mail for being full, so that the user is told once.
CREATE TABLE full_inboxes (
    agent_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    source   TEXT NOT NULL,  -- the id of a channel or an agent, or the key of a machine
    told     INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (agent_id, source)
) STRICT, WITHOUT ROWID;

-- The room that mail takes, for each pair of a writer (an agent here, or another machine) and a destination.
-- It covers the messages up to `machine.tidied_at_seq`, so that a send does not have to write it.
ALTER TABLE messages ADD COLUMN pair TEXT
    GENERATED ALWAYS AS (coalesce(origin, sender_id, '') || ' ' || coalesce(channel_id, recipient_id));

CREATE TABLE mail_usage (
    pair     TEXT PRIMARY KEY,
    messages INTEGER NOT NULL,
    bytes    INTEGER NOT NULL  -- of their bodies
) STRICT, WITHOUT ROWID;
INSERT INTO mail_usage SELECT pair, count(*), sum(octet_length(body)) FROM messages
WHERE seq <= (SELECT tidied_at_seq FROM machine) GROUP BY pair;

CREATE TRIGGER follow_usage AFTER UPDATE OF sender_id, recipient_id, channel_id ON messages
WHEN old.seq <= (SELECT tidied_at_seq FROM machine)
BEGIN
    UPDATE mail_usage SET messages = messages - 1, bytes = bytes - octet_length(old.body) WHERE pair = old.pair;
    INSERT INTO mail_usage VALUES (new.pair, 1, octet_length(new.body))
    ON CONFLICT DO UPDATE SET messages = messages + 1, bytes = bytes + excluded.bytes;
END;

-- An entry for one machine is kept until that machine has acknowledged it.
ALTER TABLE streams ADD COLUMN acknowledged INTEGER NOT NULL DEFAULT 0;  -- the last number that it has
-- What this machine has yet to tell the stream's origin: how far it has it, and that it skipped a part.
ALTER TABLE streams ADD COLUMN needs_acknowledging INTEGER NOT NULL DEFAULT 0;
ALTER TABLE streams ADD COLUMN has_gap INTEGER NOT NULL DEFAULT 0;
UPDATE streams SET needs_acknowledging = 1 WHERE toward = (SELECT key FROM machines WHERE seed IS NOT NULL);
UPDATE streams SET has_gap = 1 WHERE floor AND machine != (SELECT key FROM machines WHERE seed IS NOT NULL);
CREATE INDEX streams_with_gaps ON streams (channel_id) WHERE has_gap;

-- Seconds by which this machine's clock is ahead of that one's, once that has been measured.
ALTER TABLE machines ADD COLUMN clock_offset REAL;

-- The other machines that have been seen in each channel.
CREATE TABLE link_machines (
    channel_id TEXT NOT NULL REFERENCES links ON DELETE CASCADE,
    machine    TEXT NOT NULL,
    tell_at    REAL,  -- when the user is to be told that it joined, until that is done
    PRIMARY KEY (channel_id, machine)
) STRICT, WITHOUT ROWID;
CREATE INDEX new_machines ON link_machines (tell_at) WHERE tell_at IS NOT NULL;
INSERT INTO link_machines (channel_id, machine)
SELECT DISTINCT channel_id, machine FROM streams WHERE machine NOT IN (SELECT key FROM machines WHERE seed IS NOT NULL)
AND id NOT IN (SELECT stream_id FROM entries WHERE NOT heeded);
