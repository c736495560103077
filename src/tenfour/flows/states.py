"""Every legal move of a step and of a run. The code, the tests and the docs read these tables."""

from tenfour.core.states import State, Table

_AFRESH = ("running", "skipped", "failed")
STEPS = Table(
    pending=State("Not started: a step that it depends on has not finished.", _AFRESH),
    running=State("An attempt is under way.", ("completed", "failed", "interrupted")),
    failed=State("Its latest attempt failed, or its templates could not be filled in.", _AFRESH),
    interrupted=State("Cut off by Ctrl-C or a crash.", _AFRESH),
    completed=State("Its output is on disk."),
    skipped=State("Its condition was false, or the person skipped it. Its output is null."),
)

RUNS = Table(
    pending=State("Being created.", ("running",)),
    running=State("One process drives it.", ("completed", "failed", "waiting", "interrupted")),
    failed=State(
        "A step failed, or the result does not fit the flow's output schema.", ("running", "handed_off")
    ),
    waiting=State(
        "A `once` step did not finish, and the person must decide on it.", ("running", "handed_off")
    ),
    interrupted=State("Its process was stopped, or died.", ("running", "handed_off")),
    handed_off=State("Another runtime has it now."),
    completed=State("Every step finished, and its output is on disk."),
)
