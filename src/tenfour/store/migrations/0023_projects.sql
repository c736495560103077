-- A project is a git repository with its worktrees and clones, or else a folder.
CREATE TABLE projects (
    id     TEXT PRIMARY KEY,
    name   TEXT NOT NULL UNIQUE COLLATE NOCASE,  -- its folder's name, with a number if that was taken
    folder TEXT NOT NULL                         -- where it was first seen, for display
) STRICT, WITHOUT ROWID;

-- The clones and plain folders of each project. All the worktrees of a clone share its git folder.
CREATE TABLE project_folders (
    git_folder TEXT NOT NULL,     -- of a plain folder: the one that `git init` would make
    created    INTEGER NOT NULL,  -- tells a repository from an earlier one at its path; -1 for a plain folder
    repository TEXT,              -- the same for its clones; null until it has a commit
    project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE,
    PRIMARY KEY (git_folder, created)
) STRICT, WITHOUT ROWID;
CREATE INDEX folders_by_project ON project_folders (project_id);

-- The project within which an agent was named. With none, its name means it in every project.
ALTER TABLE agents ADD COLUMN project_id TEXT REFERENCES projects;
-- Once two projects use a name, each agent's `name` includes its project's, and the chosen one is kept here.
ALTER TABLE agents ADD COLUMN short_name TEXT COLLATE NOCASE;
-- Set for the agent that had the short name first, which is the one that a stored reference to it means.
ALTER TABLE agents ADD COLUMN had_name_first INTEGER NOT NULL DEFAULT 0;
CREATE INDEX agents_by_short_name ON agents (short_name) WHERE short_name IS NOT NULL;

-- A project's notes. One that was removed keeps its row for a while, so that its versions go on counting.
CREATE TABLE notes (
    id         INTEGER PRIMARY KEY,
    project_id TEXT NOT NULL REFERENCES projects,
    key        TEXT NOT NULL COLLATE NOCASE,
    version    INTEGER NOT NULL,  -- the latest
    removed    INTEGER NOT NULL DEFAULT 0,
    UNIQUE (project_id, key)
) STRICT;

CREATE TABLE note_versions (
    note_id   INTEGER NOT NULL REFERENCES notes ON DELETE CASCADE,
    version   INTEGER NOT NULL,
    author_id TEXT REFERENCES agents ON DELETE SET NULL,
    author    TEXT NOT NULL,  -- its name at the time, for when the agent has been deleted
    time      REAL NOT NULL,
    text      TEXT,           -- null for a removal; last, so that a scan need not page through it
    UNIQUE (note_id, version)
) STRICT;
CREATE INDEX note_versions_by_author ON note_versions (author_id);

-- Who has read or written a note, and so hears when it changes.
CREATE TABLE note_readers (
    note_id   INTEGER NOT NULL REFERENCES notes ON DELETE CASCADE,
    agent_id  TEXT NOT NULL REFERENCES agents ON DELETE CASCADE,
    version   INTEGER NOT NULL,  -- the latest that it has seen
    notice_id TEXT,              -- of the last notice that it was sent about a change
    PRIMARY KEY (note_id, agent_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX note_readers_by_agent ON note_readers (agent_id);
