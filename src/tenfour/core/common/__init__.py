"""What every other part of the core builds on.

`records` holds what operations return, and `states` the legal moves of receipts and requests. `access` holds
the SQL conditions that say who may see what. `feed` is the log of events that every subject writes to.
`home_state` and `daemon_state` each own a table of one row. `schemas` checks an answer against a JSON Schema.
"""
