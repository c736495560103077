"""Requests: messages that expect an answer. A request to a channel is a task, which one member takes.

`lifecycle` asks a request, moves it through the states in `core.states.REQUESTS`, and ends it.
`request_owners` is the other side: each acceptance is a numbered attempt with one owner, and only that owner
can answer. A slow owner keeps its work. The request goes back in the queue only if the owner dies or the user
reassigns it.

Between machines, the asker's machine decides. A response to a remote request is a claim until that machine
grants it, so a partition cannot give a request two owners. A restore could, so it freezes open tasks.

`board` holds a project's lasting tasks, which are requests that agents claim, and `dependencies` orders them.

`permission_requests` are those in which a launched worker asks the user whether a tool call may run.

`wait_graph` records which calls are blocked, on a request or on a reservation, and finds their deadlocks.
`schemas` checks an answer against its JSON Schema, with the bounded validator in `schema_validator`.
"""
