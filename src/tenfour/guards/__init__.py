"""Keeps agents out of each other's files.

A host reports each call of its own tools before and after it runs. The host's `ToolSpec` (`tool_specs`) says
which arguments name files or hold commands, and `parsers` reads those commands without running them. The
result is a list of `effects`: files written, and git commands that touch uncommitted work.

`guard.before` blocks a call that would write a peer's reserved file, or whose git command would take a peer's
work (`destructive_git`, `ownership`). `guard.after` records what really changed.

What a command does cannot always be read from its text. So `observing/` keeps copies around each call, and
can undo a change. The guard protects against accidents, and is not a sandbox.
"""
