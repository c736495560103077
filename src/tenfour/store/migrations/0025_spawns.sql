-- The agents that `spawn` started within the last hour, and what a new terminal needs in order to run one.
CREATE TABLE spawns (
    id       TEXT PRIMARY KEY,
    time     REAL NOT NULL,
    by_agent INTEGER NOT NULL,  -- it counts towards the hourly limit of launches
    folder   TEXT NOT NULL,
    command  TEXT NOT NULL  -- a JSON list
) STRICT, WITHOUT ROWID;

CREATE TABLE new_environments (
    run_id      TEXT UNIQUE REFERENCES runs (id) ON DELETE CASCADE,
    schedule_id INTEGER UNIQUE REFERENCES schedules ON DELETE CASCADE,
    resident_id TEXT UNIQUE REFERENCES residents ON DELETE CASCADE,
    spawn_id    TEXT UNIQUE REFERENCES spawns ON DELETE CASCADE,
    key         BLOB NOT NULL,  -- random; it names the file, and decrypts it
    CHECK (
        (run_id IS NOT NULL) + (schedule_id IS NOT NULL) + (resident_id IS NOT NULL) + (spawn_id IS NOT NULL) = 1
    )
) STRICT;
INSERT INTO new_environments (run_id, schedule_id, resident_id, key)
    SELECT run_id, schedule_id, resident_id, key FROM environments ORDER BY rowid;
DROP TABLE environments;
ALTER TABLE new_environments RENAME TO environments;
