"""Connects Tenfour to hosts: the programs, such as Hermes and Claude Code, that agents run in.

Each host process has one `SessionManager` (`sessions/`), which hands mail to its models and runs the guards.
A host reaches its manager in one of two ways:

- Its hooks are commands. Each runs `relay.py`, which passes the event to a `hook_server` process, where a
  `HookHandler` answers it. `tenfour mcp` sends tool calls to the same process.
- It loads a plugin, which runs `tenfour serve --stdio` as a child and calls the `plugin_methods`.

`installer` and `doctor` put Tenfour in a host's settings and check it, with the editors in `setup/`.

Everything that is particular to a host is in its own folder, and adding a folder adds a host. `facts.json`
holds what lower layers need (see `config.host_facts`). `registry` imports the rest, when it is needed.
"""
