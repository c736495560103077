"""Results as text, for terminals, slash commands and tools alike.

These functions take records and return strings. They read nothing from the store. `text` has the building
blocks, and `result_text` formats the core's records and chooses what each command prints. Flows, crews and
schedules have modules of their own, since they are slow to import.

Whatever a peer, a model or a file wrote goes through `text.sanitize`, and text of several lines through
`text.quoted`, so that it cannot move the cursor or pass for a line of Tenfour's own.
"""
