"""Executes the steps of a run.

`executor` starts each step once those that it needs have finished, and applies retries, timeouts and
`max_workers`. It gets a step's arguments from `runs.scope`, in an exact form for the step and a masked one
for the record. `step_calls` calls the function in a thread or a process, and `remote_steps` gives a called
flow to a worker if one offers it. `tracing` reports the timings when the run has stopped.
"""
