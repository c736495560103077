"""`tenfour demo`: real commands and real agent processes, in a throwaway home.

A `Sandbox` is a temporary home with a small project, and starts the agents of `scripted_agents` in it. Each
follows a script in place of a model. `scenarios` shows them in two ways: as commands in a terminal, or live
in the control room.
"""
