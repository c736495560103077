-- Which agent made a commit or a stash. Git cannot say, since all agents work under the user's name.
CREATE TABLE git_authors (
    kind     TEXT NOT NULL CHECK (kind IN ('commit', 'stash')),
    object   TEXT NOT NULL,     -- a stash's id, or the first seven characters of a commit's
    root     TEXT NOT NULL,     -- the checkout that it was made in
    agent_id TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    certain  INTEGER NOT NULL,  -- 0 if it only appeared while a command of that agent ran
    time     REAL NOT NULL,
    PRIMARY KEY (kind, object, root)
) STRICT, WITHOUT ROWID;
CREATE INDEX git_authors_by_root ON git_authors (root);
CREATE INDEX git_authors_by_agent ON git_authors (agent_id);
