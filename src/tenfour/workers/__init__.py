"""Launching a host or a plain command as a worker, for one prompt at a time.

A worker is a host in its headless mode, an agent that speaks the Agent Client Protocol (ACP), or any command
that reads a prompt and prints an answer. Crews launch workers for tasks, and the daemon for residents.

`turns` has the loop that both use: accept a request in the worker's name, launch the worker, and answer the
request with its last message. `launching` says which workers are configured, and starts one launch. Each
launch runs under a process of its own, `worker_process`, which kills the worker if its launcher dies.

This package knows no host. A host's folder has a subclass of `HeadlessTurn` that builds its command line and
reads its output, and the `tenfour _worker` command passes those classes in. `acp_turn` is the subclass for
ACP, and `acp_permissions` decides on the calls that such an agent asks about.
"""
