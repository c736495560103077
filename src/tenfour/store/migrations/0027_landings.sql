-- A landing whose check has passed, from just before its target moves until teammates have been told.
CREATE TABLE landings (
    id         TEXT PRIMARY KEY,
    life       TEXT NOT NULL,  -- the process token of the lander
    agent_id   TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    source     TEXT NOT NULL,  -- JSON: the checkout that lands
    target     TEXT NOT NULL,  -- the branch that moves
    old_commit TEXT NOT NULL,
    new_commit TEXT NOT NULL
) STRICT, WITHOUT ROWID;
