"""Which repository a folder belongs to.

A project is a git repository with all of its worktrees and clones. `checkouts` stores the repository id of
each checkout that agents work in, and puts the commits made there in the feed. `trust` keeps the
project's commands from running until the user has approved them.
"""
