"""What a project's interactive agents use to work side by side: `tenfour spawn` and `tenfour land`.

`spawning` starts an agent in a new terminal (`terminals`), if asked in a worktree of its own
(`agent_worktrees`). `landing` takes a branch to its target (`landing_targets`) if the project's check passes
on the merged result (`landing_checks`), and then tells the teammates (`landing_notices`).

Worktrees are prepared, checked and merged by the same code as a crew's.
"""
