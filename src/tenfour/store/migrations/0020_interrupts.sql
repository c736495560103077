-- The user's wish to stop a session's turn. It ends with that turn.
CREATE TABLE interrupts (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    session_id INTEGER NOT NULL UNIQUE REFERENCES sessions ON DELETE CASCADE,
    seq        INTEGER REFERENCES messages ON DELETE SET NULL  -- the user's words, if they gave any
) STRICT;

-- Whether its process can end a turn that is under way: by asking its host, or by killing its worker.
ALTER TABLE sessions ADD COLUMN can_end_turn INTEGER NOT NULL DEFAULT 0;
