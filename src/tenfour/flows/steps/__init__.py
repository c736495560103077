"""The built-in steps. Each module is imported when a flow first uses it."""
