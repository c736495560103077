"""Who exists: agents, their sessions, and the machines that they are on.

An agent (`identity`) is a lasting name with a profile and an inbox. The user is an agent too, and so is an
agent on another machine (`machines`), so the same rules apply to all of them. `addresses` turns a name that
someone typed into an agent or a channel, and `team_members` lists the agents of a project.

A session (`sessions`) is a live process that speaks for an agent. Its row holds the process's token, and the
SQL function `alive` says whether that process still runs, so a crash needs no clean-up to be seen. A chat
(`chats`) and a resident (`residents`) are agents whose sessions are started for them. `activity` holds
what each session was told, did and said.

This package only keeps these rows. What beginning a session or renaming an agent does to mail, requests and
files is in `core.agent_lifecycle`.
"""
