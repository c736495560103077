"""Edits other programs' settings to add Tenfour, and to remove it again, without harming what is there.

A host's folder lists the items that it needs: hooks, an MCP server, a plugin's folder. This package knows
the kinds of item, and nothing about any one host. It compares the items with the user's files, and returns
the changes that are needed. `hosts.installer` makes them, and `hosts.doctor` reports any that are left.

Files are edited as text, so comments and formatting survive, and each edit is checked by parsing its result.
"""
