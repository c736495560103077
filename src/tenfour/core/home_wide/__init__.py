"""The records that belong to the whole home, and to no agent or message.

`home_state` and `daemon_state` each own a table of one row. `desktop_notifications` records what the user has
been shown, and `saved_environments` keeps the variables that work in the background was started with.
"""
