"""The `tenfour` command: it parses, calls and prints.

Most commands are operations of `api`, and need no code here: `command_line` derives their arguments and
help, and `terminal` prints their results with the wording of `render`. The `*_commands` modules declare, in
the same way, the commands that only a shell has. `command_table` joins the two kinds, and `main` runs one.

Start-up time matters. `send` and `read` run without importing `command_table`, and every other command
imports what is slow only when it runs.
"""
