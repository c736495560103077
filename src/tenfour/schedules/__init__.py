"""Schedules: sending a message, asking a question or running a flow at set times.

`cron` works out when an expression is next due. `timetable` stores the schedules. `firings` fires those that
are due, keeps the outcome of each firing, and reports it to the user.

Everything here happens inside a transaction, and nothing here waits. The daemon sleeps until the next firing
is due, and runs the flows that firings ask for.
"""
