"""What is known about a run: its record, and the rules that both the engine and a replay apply to it.

A record (`run_record`) is an append-only list of entries, each of which moves one step or the run to a new
state. `run_store` keeps records in the database, lets one process at a time write each, and prunes them.
Secrets are taken out of an entry, and put back for a resumed run, by `masking`.

`scope` works out a step's condition and arguments from the results so far. `budget` and `once_steps` say
whether a step may start.
"""
