-- For mail that a `watch --exec` command sent: the agents whose commands led to it, oldest first.
CREATE TABLE chains (
    seq    INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
    agents TEXT NOT NULL  -- their ids, with commas between
) STRICT;
