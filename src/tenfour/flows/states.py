"""Every legal move of a step and of a run. The code, the tests and the docs read these tables."""

from tenfour.core.states import State, Table

_AFRESH = ("running", "skipped", "failed")
_ENDS = ("completed", "failed", "interrupted")
UNDER_WAY = ("running", "claimed", "checked", "approved", "reworking")

STEPS = Table(
    pending=State("Not started: a step that it depends on has not finished.", _AFRESH),
    running=State("An attempt is under way.", ("claimed", "reworking", *_ENDS)),
    claimed=State("Its agent says that the goal is met.", ("checked", "approved", "reworking", *_ENDS)),
    checked=State("Tenfour ran its check, which passed.", ("approved", "reworking", *_ENDS)),
    approved=State("Its reviewer said ship.", ("reworking", *_ENDS)),
    reworking=State("It was sent back to its agent.", ("claimed", "reworking", *_ENDS[1:])),
    failed=State("Its latest attempt failed, or its templates could not be filled in.", _AFRESH),
    interrupted=State("Cut off by Ctrl-C or a crash.", _AFRESH),
    completed=State("Its output is on disk."),
    skipped=State("Its condition was false, or the person skipped it. Its output is null."),
)

RUNS = Table(
    pending=State("Being created.", ("running",)),
    running=State("One process drives it.", ("completed", "failed", "waiting", "interrupted", "queued")),
    queued=State("The background process is about to begin it.", ("running", "handed_off")),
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
