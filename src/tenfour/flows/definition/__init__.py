"""Turns a flow file into a checked `Flow`. It runs nothing, and imports no step.

`catalog` finds the file by its name, and `documents` parses it into plain values. `flow_graph` checks those
against `flow.schema.json`, compiles each string that holds a template with `templates`, and orders the steps
by what their templates refer to. Each error names its file and line.
"""
