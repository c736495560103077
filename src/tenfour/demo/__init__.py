"""`tenfour demo`: real commands and real agent processes, in a throwaway home.

`scripted_agents` holds the agents, each of which follows a script in place of a model. `scenarios` starts
them in a temporary home with a small project, and shows them in two ways: as commands in a terminal, or live
in the control room.
"""
