"""Plausible bugs, put into the real product, for the checker to find. `python -m` runs a soak with some."""

import math
import sys
from pathlib import Path

from tenfour.config import names
from tenfour.core import maintenance
from tenfour.core.actions import note_actions
from tenfour.core.files import patterns
from tenfour.core.mail import deliveries
from tenfour.core.requests import board, lifecycle, request_owners
from tenfour.flows.runs import run_store
from tenfour.git import fast_forward
from tenfour.links.sync import apply
from tenfour.links.transfers import FileFetcher
from tenfour.store import database
from tenfour.teams import landing_checks
from tenfour.teams.landing_targets import LandingTarget

from ..rig.repositories import git
from .__main__ import main


def confirm_mail_before_the_reader_has_it():
    take = deliveries.take

    def take_and_confirm(tx, agent_id, process_token, mail):
        take(tx, agent_id, process_token, mail)
        deliveries.confirm(tx, agent_id, [message.id for message in mail if message.kind == "message"])

    deliveries.take = take_and_confirm


def order_mail_by_the_clock():
    peek = deliveries.peek
    deliveries.peek = lambda tx, wanted: sorted(peek(tx, wanted), key=lambda message: message.time)


def compare_patterns_as_text():
    patterns.overlap = str.__eq__


def let_anyone_accept_a_task():
    request_owners._check_responder = lambda *_, **__: None


def take_a_driver_for_dead():
    row_of = run_store.locate
    run_store.locate = lambda tx, run_id: (row_of(tx, run_id)[0], False)


def never_prune_and_never_wait_for_readers():
    maintenance.prune = lambda *_: None
    database.LOG_CEILING = math.inf


def ignore_what_a_named_task_follows():
    why_not_ready = board.why_not_ready
    board.why_not_ready = lambda *given: (
        None if "comes after" in (why := why_not_ready(*given) or "") else why
    )


def end_the_task_of_a_dead_owner():
    requeue = request_owners.requeue_orphan

    def end_or_requeue(tx, header):
        if lifecycle.is_on_board(tx, header):
            lifecycle.move(tx, None, header, "completed")
        else:
            requeue(tx, header)

    request_owners.requeue_orphan = end_or_requeue


def take_the_owner_of_a_task_for_dead():
    """Only its first, so that it still gets done."""
    is_task = "(SELECT board IS NOT NULL FROM requests WHERE seq = attempts.seq)"
    request_owners._ORPHANED = request_owners._ORPHANED.replace(
        "NOT EXISTS", f"number = 1 AND {is_task} OR NOT EXISTS", 1
    )


def ignore_the_version_of_a_note():
    note_actions._require_version = note_actions._require_seen = lambda *_: None


def check_the_branch_and_not_the_merge():
    judge = landing_checks.judge
    landing_checks.judge = lambda *given, tip, commit: judge(
        *given, tip=tip, commit=git(".", "rev-parse", "HEAD")
    )


def leave_the_target_where_it_was():
    """Only for one agent, so that the others' work has to be merged."""
    advance = LandingTarget.advance_from
    LandingTarget.advance_from = lambda *given: Path.cwd().name == "ann" or advance(*given)


def clean_each_checkout_before_a_landing():
    fast_forward.finish_interrupted = lambda root: git(root, "clean", "--force")


def apply_some_mail_twice():
    apply_mail = apply.apply_mail

    def apply_again(tx, link, entry, mail, *, body):
        if body < "4" and not mail.files:
            apply_mail(tx, link, entry, mail.model_copy(update={"id": names.new_id()}), body=body)
        return apply_mail(tx, link, entry, mail, body=body)

    apply.apply_mail = apply_again


def damage_a_file_after_its_check():
    fill = FileFetcher._fill

    async def fill_and_damage(fetcher, me, link, file, draft):
        if (state := await fill(fetcher, me, link, file, draft)) == "stored":
            draft.path.write_bytes(bytes(file.size))
        return state

    FileFetcher._fill = fill_and_damage


def give_the_newest_mail_first():
    peek = deliveries.peek
    deliveries.peek = lambda tx, wanted: peek(tx, wanted)[::-1]


if __name__ == "__main__":
    chosen = [globals()[name] for name in sys.argv.pop(1).split(",")]
    main(lambda: [breakage() for breakage in chosen])
