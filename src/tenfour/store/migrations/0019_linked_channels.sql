-- What the rules of mail need to know of a channel's link.
CREATE TABLE linked_channels (
    channel_id      TEXT PRIMARY KEY REFERENCES links ON DELETE CASCADE,
    closed          REAL,  -- when its last local member left
    paused          INTEGER NOT NULL DEFAULT 0,  -- since a restore
    awaits_approval INTEGER NOT NULL DEFAULT 0  -- the channel's owner has yet to admit this machine
) STRICT, WITHOUT ROWID;

INSERT INTO linked_channels
SELECT channel_id, closed, paused, owner IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM machines WHERE seed IS NOT NULL AND (key = links.owner OR key IN (
        SELECT machine FROM admissions WHERE admissions.channel_id = links.channel_id AND state = 'admitted'
    ))
) FROM links;

ALTER TABLE links DROP COLUMN closed;
ALTER TABLE links DROP COLUMN paused;

UPDATE drops SET reason = CASE reason
    WHEN 'from a newer Tenfour' THEN 'newer_version'
    WHEN 'not from the owner' THEN 'not_from_owner'
    WHEN 'too much before a proof' THEN 'too_much_before_proof'
    ELSE replace(reason, ' ', '_')
END;
