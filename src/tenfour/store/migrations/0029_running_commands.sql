-- The check or setup command that a task is running, so that the control room can show it before it ends.
CREATE TABLE running_commands (
    run     INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    path    TEXT NOT NULL,  -- the task's
    life    TEXT NOT NULL,  -- the process that runs it
    time    REAL NOT NULL,  -- when the output was last stored
    command TEXT NOT NULL,  -- masked, as the output is
    output  TEXT NOT NULL,  -- its end
    PRIMARY KEY (run, path)
) STRICT;
