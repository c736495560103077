"""Projects, and what belongs to them.

A project is a git repository with all of its worktrees and clones, or else a folder. `project_lookup` says
which one a folder or an agent is in, and `notes` keeps its shared notes. `checkouts` stores the repository id
of each checkout that agents edit, and puts the commits made there in the feed. `trust` keeps the project's
commands from running until the user has approved them. `landings` records each `tenfour land` that has begun
to move its target.
"""
