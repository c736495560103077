"""The `tenfour` command: it parses, calls and prints.

Most commands are operations of `api`, and need no code here: `command_arguments` derives their
arguments, `argument_parser` their help and usage errors, and `terminal` prints their results with the wording
of `render`. The mail, admin and server commands, which only a shell has, are declared in the same way.
`command_table` joins the two kinds, and `main` runs one.

Start-up time matters. `command_table` imports only the class that declares the given command, and a command
imports what is slow only when it runs.
"""
