-- A task on a project's board is a request to the project's channel, of which nobody gets a copy.
ALTER TABLE requests ADD COLUMN board TEXT REFERENCES projects;
ALTER TABLE requests ADD COLUMN files TEXT;  -- JSON: paths and globs, from the top of a checkout
ALTER TABLE requests ADD COLUMN unmet INTEGER NOT NULL DEFAULT 0;  -- its dependencies that are not completed
ALTER TABLE requests ADD COLUMN blocker TEXT NOT NULL DEFAULT '';  -- the reserved path that last kept it back
ALTER TABLE requests ADD COLUMN work TEXT;  -- JSON: the git folder and the commit at which a task was completed
CREATE INDEX board_tasks ON requests (board, state, unmet) WHERE board IS NOT NULL;
CREATE INDEX ready_tasks ON requests (board, blocker) WHERE board IS NOT NULL AND state = 'queued' AND unmet = 0;
-- What looks through the open requests need not step over full boards.
CREATE INDEX open_mailed_requests ON requests (seq) WHERE ended IS NULL AND board IS NULL;

CREATE TABLE task_dependencies (
    seq   INTEGER NOT NULL REFERENCES requests ON DELETE CASCADE,
    needs INTEGER NOT NULL REFERENCES requests ON DELETE CASCADE,
    PRIMARY KEY (seq, needs)
) STRICT, WITHOUT ROWID;
CREATE INDEX dependents ON task_dependencies (needs);

-- Set if the reservation came with a claim, and so ends with it.
ALTER TABLE reservations ADD COLUMN task_seq INTEGER REFERENCES requests ON DELETE CASCADE;
CREATE INDEX reservations_by_task ON reservations (task_seq) WHERE task_seq IS NOT NULL;
