"""The daemon, which the manual calls the background process.

A home has at most one. Code that creates background work requests it through `daemon_state`, and it exits
when no work is left. Mail between agents on one machine does not need it.

`background_process` is its main loop. It runs each service that has work in a thread: residents
(`resident_sessions`), detached and scheduled runs (`background_runs`), the timer for schedules, and links to
other machines. One class, `supervisor.Supervisor`, starts, interrupts and waits for all such threads.

The daemon serves every project, so it holds no project's variables. Each run and each resident's turn happens
in a child process (`child_process`), which gets the environment of the command that created the work.

`resident_setup` adds and removes residents. `system_unit` writes the unit for systemd or launchd.
"""
