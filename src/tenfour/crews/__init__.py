"""Crews: tasks that agents carry out, and that Tenfour checks, has reviewed and merges.

A crew's work is an ordinary run of a flow whose steps are goals. The flow engine knows nothing of crews:
`extension` plugs in the `goal` step, picks the commit that a run starts from, and cleans up after it.

`plans` turns a brief into such a flow. `tasks` takes one goal from its first request to its merge. It gives
the work to an assignee (`assignees`), which is a live agent or a launched worker, with a prompt from
`prompts`. A task that owns files works in a git worktree (`branches/`). Its answer must pass its check
(`checks`) and its review, and then becomes one commit on the run's branch. Anything that fails goes back to
the assignee, until its attempts are used up.

Each stage is an entry in the run's record, so an interrupted task resumes where it was. `crew_status` reads
the same record to say how each task is doing.
"""
