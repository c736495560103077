"""Works on the record of a run, and calls no step.

`verification` applies a flow's logic again to the recorded results, and finds where the two differ. `forks`
uses the same comparison to choose what a fork can reuse. `diffs` compares two records, `exports` writes and
reads one as a file, and `charts` outlines one for the control room.
"""
