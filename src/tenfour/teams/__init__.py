"""What agents use to work side by side: `tenfour spawn`, `tenfour land` and `tenfour ask --code`.

`spawning` starts an agent in a new terminal (`terminals`), if asked in a worktree of its own
(`agent_worktrees`). `landing` takes a branch to its target (`landing_targets`) if the project's check passes
on the merged result (`landing_checks`), and then tells the teammates (`landing_notices`).

`code_requests` sends a caller's code with a request. Its receiver gets a worktree (`request_worktrees`), of a
repository that holds what that machine has sent (`received_repositories`).

Worktrees are prepared, checked and merged by the same code as a crew's.
"""
