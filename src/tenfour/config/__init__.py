"""Settings, limits, and the rules for the values that users type: names and durations.

`settings` declares every setting with its default, and loads it from the home's file, the project's file and
the environment. `limits` holds the fixed limits that the manual states. `home` finds the folder that holds
the store, and `log_file` starts the log there. `environment` decides which variables a child process gets.

Nothing here opens the store. What this layer and the next ones must know about a host comes from a data file
in that host's folder, through `host_facts`.
"""
