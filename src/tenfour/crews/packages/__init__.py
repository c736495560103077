"""Gives a worktree its own copy of the user's installed packages, so that its code is the code that runs.

`crews.preparation` decides what a worktree needs. `dependency_copies` copies it, and points the links and
launchers in it at the worktree. `python_environments` does that for virtual environments, with
`import_redirect` for an editable install, and `project_packages` links a new npm workspace. `environments`
keeps what was put there, which is never committed, and the variables that the worktree's programs get.
"""
