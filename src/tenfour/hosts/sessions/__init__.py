"""A host's sessions, which work in the same way for every host.

Each host process has one `SessionManager`, with a `HostSession` and a `Waker` for each slot (a window, a chat
or a subagent). The session hands mail to the model and runs the guards. The waker starts a turn when mail
arrives for an idle session. `turn_tracker` follows what the session is doing, for `who` and `tail`.
"""
