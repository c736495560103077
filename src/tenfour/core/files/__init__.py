"""Who may change which files, and who has changed them.

Whatever path or glob an agent gives is first reduced to one canonical pattern (`paths`), so that every
spelling of a file compares equal. `patterns` decides whether two patterns could cover the same file.
`reservations` holds and queues them, and explains one to the agent that it keeps out.

The guard records the tool calls that it allows and the files that they changed (`edits`). A
file in a git repository has a second pattern, which starts with the repository's id. Work on the same file in
another checkout, or on another machine, is found by that one. It causes a warning, and blocks nobody.
"""
