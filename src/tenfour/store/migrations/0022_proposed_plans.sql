-- The plans that `crew plan` wrote and that the user has not yet decided on.
CREATE TABLE proposed_plans (
    run    INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,  -- the run that made the plan
    flow   TEXT NOT NULL,  -- the plan's name@version, which a run of it has too
    file   TEXT NOT NULL,
    folder TEXT NOT NULL   -- where it is to be carried out
);
