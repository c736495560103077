-- Whether the background process has work. It is set with each new piece of work, and that process clears it.
ALTER TABLE background ADD COLUMN needed INTEGER NOT NULL DEFAULT 0;
UPDATE background SET needed = EXISTS (SELECT 1 FROM residents) OR EXISTS (SELECT 1 FROM errands)
    OR EXISTS (SELECT 1 FROM schedules) OR EXISTS (SELECT 1 FROM links WHERE closed IS NULL);
