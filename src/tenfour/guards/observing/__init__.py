"""Sees what a command did to other agents' files, since that cannot always be read from its text.

`observer` keeps copies of the `watched_files` around each call, and `authors` works out who changed them.
`overwrite_notices` tells both sides, and `recovery` undoes the change. `git_changes` does the same for
commits, stashes and the branch.
"""
