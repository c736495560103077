"""Flows: the files that define them, the engine that executes them, and the record of each run.

Start at `runner`, which starts, resumes, forks and stops every run. It takes a flow from `definition`, loads
the function of each step from `steps`, and has `engine` execute them. The engine appends all that happens to
a record, which `runs` stores. `replay` compares, verifies, forks and exports records.

Imports go one way: `definition`, `runs`, `steps`, `engine`, `replay` and `runner` each use only those before
them. `values`, `results` and `step_registry` are shared by all. Crews and remote workers are in
higher layers, and plug in through `extension_point`.
"""
