"""The `tenfour` command: it parses, calls and prints."""
