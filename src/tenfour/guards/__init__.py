"""Keeps agents out of each other's files: what a tool call would do, and whether it may."""
