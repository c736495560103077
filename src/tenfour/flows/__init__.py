"""Flows: their files, the engine that runs them, and the record of each run."""
