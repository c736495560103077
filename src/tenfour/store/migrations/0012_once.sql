-- A run and all its forks are one family, named by the id of the first run.
ALTER TABLE runs ADD COLUMN family TEXT;

WITH RECURSIVE ancestors (run, id, distance) AS (
    SELECT seq, id, 0 FROM runs
    UNION ALL
    SELECT run, parent, distance + 1 FROM ancestors JOIN runs USING (id)
    WHERE parent IS NOT NULL AND distance < 1000
), oldest AS (SELECT run, id, max(distance) FROM ancestors GROUP BY run)
UPDATE runs SET family = oldest.id FROM oldest WHERE oldest.run = runs.seq;

CREATE INDEX runs_by_family ON runs (family);

-- Which run of a family has started which `once` step. A row outlasts its run, for as long as the family does.
CREATE TABLE once_starts (
    family TEXT NOT NULL,
    step   TEXT NOT NULL,  -- its path, or another of the keys that flows/runs/once_steps.py gives it
    run    TEXT NOT NULL,
    PRIMARY KEY (family, step, run)
) STRICT, WITHOUT ROWID;

-- Only a run's definitions say which steps are `once`, so every start in a family with forks is taken.
INSERT INTO once_starts
SELECT DISTINCT family, step, id FROM runs JOIN run_entries ON run = runs.seq
WHERE step != '' AND run_entries.state = 'running'
AND family IN (SELECT family FROM runs WHERE parent IS NOT NULL);

CREATE TRIGGER once_starts_go_with_their_family AFTER DELETE ON runs
WHEN NOT EXISTS (SELECT 1 FROM runs WHERE family = old.family)
BEGIN DELETE FROM once_starts WHERE family = old.family; END;
