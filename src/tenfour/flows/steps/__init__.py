"""The built-in steps, and what any step is given.

A step is a function that is declared with `@step`. `step_functions` finds it, and makes JSON Schemas of its
annotations. If its first parameter is a `StepContext`, it can read settings, add details to the record, and
must end when it is stopped. The module of a built-in step is imported when a flow first uses it.
"""
