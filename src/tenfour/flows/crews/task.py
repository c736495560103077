"""One goal, from its first request to its merge: claimed, checked, approved, and sent back when need be."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from tenfour.core import git, paths, patterns, person
from tenfour.errors import Invalid, StoreError, TenfourError
from tenfour.flows import documents
from tenfour.flows.context import Context
from tenfour.flows.crews import briefs, checks, hands, plans, sites, workshop
from tenfour.flows.crews.hands import Answer, Hand, Launched
from tenfour.flows.crews.workshop import Bench
from tenfour.flows.values import Shape

RECORDED_DIFF = 200_000


@dataclass(frozen=True)
class Terms:
    agent: str
    goal: str
    results: dict[str, Any]
    files: list[str] | None
    check: list[Any] | str | None
    review: str | None
    attempts: int


class _SentBack(Exception):
    """With what the author is told."""


class Task:
    def __init__(self, context: Context, terms: Terms) -> None:
        self._context, self._terms = context, terms
        self._name = workshop.name_for(context.run_id, context.path)
        self._shop = sites.of(context.around.hub, context.record)
        self._bench: Bench | None = None
        self._folder = str(context.folder)
        self._reviewer_memory: dict[str, Any] = {}
        self._is_launched = bool(hands.worker_named(context, terms.agent))
        if terms.review:
            hands.worker_named(context, terms.review)  # One that is not installed is refused before the work.
        if terms.files is not None and not self._shop:
            raise Invalid(
                "A run whose tasks have `files` cannot go on away from its repository. Start a new one."
            )
        if terms.files and not self._is_launched:
            raise Invalid(
                f"A task with `files` needs a worker to launch, and {terms.agent!r:.40} is not one. "
                "Name a host, or a worker from the settings."
            )

    def perform(self) -> Any:
        context = self._context
        claims = [each.data for each in context.history if each.state == "claimed"]
        if self._shop and claims and (commit := self._shop.merged(context.path)):  # A crash came just after.
            context.details["commit"] = commit
            return self._output(claims[-1]["answer"])
        try:
            with context.tidying, ExitStack() as stack:
                self._move_in(stack)
                terms = self._terms
                hand = stack.enter_context(
                    hands.hire(context, terms.agent, self._name, self._folder, context.schema)
                )
                if terms.files and isinstance(hand, Launched):
                    hand.own(terms.files)
                return self._rounds(hand)
        except StoreError:
            raise
        except TenfourError as error:
            self._report_blocked(error)
            raise

    def _move_in(self, stack: ExitStack) -> None:
        """Where a run has commits, even a task that only reads sees them, and not the person's checkout."""
        if self._shop and self._terms.files:
            start = self._context.record.head.get("starts", {}).get(self._context.path)
            self._bench = stack.enter_context(self._shop.bench(self._name, start))
            self._folder, self._context.details["start"] = self._bench.folder, self._bench.base()
        elif self._shop:
            tip = self._context.details["start"] = self._shop.tip()
            if self._is_launched or self._terms.check:
                self._folder = stack.enter_context(self._shop.scratch(self._name, tip))

    def _report_blocked(self, error: TenfourError) -> None:
        context, terms = self._context, self._terms
        is_crews = (terms.files or terms.check or terms.review) and context.flow != plans.PLANNING
        if is_crews and not context.stopped.is_set():
            with context.around.hub.write() as tx:
                reason = context.secrets.hidden_in_error(str(error)).partition("\n")[0][:300]
                news = (
                    f"Task {context.path} is blocked. {reason}\nSee `tenfour crew status {context.run_id}`."
                )
                person.notify(tx, context.around.hub.settings, news)

    def _rounds(self, hand: Hand) -> Any:
        """The record says how far an interrupted attempt had come, and it goes on from there."""
        context, terms = self._context, self._terms
        used, feedback, answer = 0, None, None
        for entry in context.history:
            if "memory" in entry.data:
                hand.recall(entry.data["memory"])
            if entry.state == "claimed":
                answer = Answer(entry.data["agent"], entry.data["answer"])
            elif entry.state == "reworking":
                used, feedback, answer = used + 1, entry.data["feedback"], None
            elif entry.state == "failed":  # A claim that was not judged stands, as for want of budget.
                used = 0
                if not self._is_launched:  # It may have been a channel's, and its owner be gone.
                    hand.recall({})
        while used < terms.attempts:
            try:
                return self._judge(hand, answer or self._ask(hand, feedback, used))
            except _SentBack as reason:
                used, feedback, answer = used + 1, str(reason), None
                context.mark("reworking", feedback=feedback, memory=hand.memory())
        refused = ", ".join(dict.fromkeys(hand.refused_tools))
        hint = f"\nIts host refused it {refused}. Allow that in the host's settings." if refused else ""
        raise TenfourError(f"After {used} attempt{'s' * (used > 1)}: {feedback}{hint}")

    def _ask(self, hand: Hand, feedback: str | None, turn: int) -> Answer:
        terms = self._terms
        parts = (
            []
            if feedback and hand.remembers
            else [briefs.task(terms.goal, terms.files, terms.check, terms.results)]
        )
        if feedback:
            parts.append(f"An attempt at this task was not accepted. Mend it, and answer again.\n{feedback}")
        return hand.ask(self._context.secrets.hidden("\n\n".join(parts)), turn)

    def _output(self, text: str) -> Any:
        schema = self._context.schema
        return text if schema is None else Shape(schema).check(documents.from_reply(text), "The answer")

    def _judge(self, hand: Hand, answer: Answer) -> Any:
        context, terms = self._context, self._terms
        if answer.problem:
            raise _SentBack(answer.problem)
        commit = self._bench.save() if self._bench else None
        if self._is_launched or terms.check or terms.review:
            context.mark("claimed", agent=answer.agent, answer=answer.text, memory=hand.memory())
        try:
            output = self._output(answer.text)
        except Invalid as error:
            raise _SentBack(f"{error}\nAnswer with nothing but the JSON.") from None
        outside = self._inspect(self._bench, commit) if self._bench and commit else []
        if terms.check:
            try:
                outcome = checks.run(context, terms.check, self._folder, answer.text)
            finally:
                if self._bench and commit:
                    self._bench.restore(commit)  # What the check left behind is no part of the work.
            if not outcome.has_passed:
                raise _SentBack(briefs.failed_check(outcome))
            context.mark("checked")
        if reviewer := terms.review or (hands.PERSON if outside else None):
            self._review(reviewer, answer, commit, outside)
            context.mark("approved")
        if self._bench and commit:
            self._merge(self._bench, commit, answer)
        return output

    def _inspect(self, bench: Bench, commit: str) -> list[str]:
        """Gives the changed files that are not its own."""
        changed = bench.workshop.changed(commit)
        if marked := bench.unresolved(commit):
            raise _SentBack(briefs.conflicts(marked))
        if left_out := bench.unsaved(changed):
            raise _SentBack(briefs.unsaved(left_out))
        if not changed and not self._terms.check:
            raise _SentBack("No file has changed.")
        # A link that it made in the place of its own path would make it the owner of wherever that leads.
        links = tuple(f"{name}/" for name in changed if os.path.islink(f"{bench.folder}/{name}"))
        owned = [
            paths.typed(bench.folder, each).pattern
            for each in self._terms.files or ()
            if not f"{os.path.normpath(each)}/".startswith(links)
        ]
        outside = [
            name
            for name in changed
            if not any(patterns.overlap(each, paths.of_entry(f"{bench.folder}/{name}")) for each in owned)
        ]
        diff = self._context.secrets.hidden(bench.workshop.diff(commit))
        self._context.details.update(diff=diff[:RECORDED_DIFF], outside=outside)
        return outside

    def _review(self, reviewer: str, answer: Answer, commit: str | None, outside: list[str]) -> None:
        context, name = self._context, workshop.name_for(self._context.run_id, self._context.path, "review")
        worker, hide = hands.worker_named(context, reviewer), context.secrets.hidden
        question = briefs.review(
            hide(self._terms.goal),
            hide(answer.text),
            diff=hide(self._shop.diff(commit)) if self._shop and commit else "",
            outside=hide(outside),
            commit=commit,
            has_tools=not worker or bool(worker.host),
        )
        place = (
            self._shop.scratch(name, commit or self._shop.tip())
            if self._shop and worker
            else nullcontext(self._folder)
        )
        author = dict(context.details)
        with place as folder, hands.hire(context, reviewer, name, folder, None) as hand:
            hand.recall(self._reviewer_memory)
            for turn in range(2):
                again = f"Your verdict could not be read. {briefs.VERDICTS}"
                said = hand.ask(again if turn and hand.remembers else question, ("review", turn))
                found = None if said.problem else briefs.verdict(said.text)
                context.add(
                    "reviews",
                    {"agent": said.agent, "verdict": found and found.word, "text": said.problem or said.text},
                )
                if found:
                    break
            self._reviewer_memory = hand.memory()
        context.details.update({key: author[key] for key in ("agent", "request") if key in author})
        if said.agent == answer.agent:
            raise TenfourError(
                f"{said.agent} reviewed its own work, which is no approval. Name another reviewer."
            )
        if not found:
            raise TenfourError(f"{said.agent} gave no readable verdict, twice. {said.problem or ''}".strip())
        if found.word == "rethink" and self._bench:
            self._bench.restore(tip := self._bench.workshop.tip(), base=tip)
        if found.word != "ship":
            undone = " Your changes have been undone." * (found.word == "rethink" and bool(self._bench))
            raise _SentBack(f"The reviewer says: {found.word}.{undone}\n{briefs.quoted(found.reasons)}")

    @contextmanager
    def _turn_to_merge(self) -> Iterator[None]:
        while not self._context.merging.acquire(timeout=0.1):
            self._context.pause()
        try:
            yield
        finally:
            self._context.merging.release()

    def _merge(self, bench: Bench, commit: str, answer: Answer) -> None:
        context, terms, shop = self._context, self._terms, bench.workshop
        with self._turn_to_merge():
            tip = shop.tip()
            tree, conflicts = git.trial_merge(shop.root, tip, commit)
            if conflicts:
                bench.restore(tree, base=tip)
                raise _SentBack(briefs.conflicts(conflicts))
            merged = shop.commit(tree, tip, answer.agent, context.path, terms.goal)
            if terms.check:
                with shop.scratch(self._name, merged) as folder:
                    outcome = checks.run(context, terms.check, folder, answer.text)
                if not outcome.has_passed:
                    bench.restore(tree, base=tip)
                    when = " in a fresh checkout, merged with the other tasks' work as your worktree now is"
                    raise _SentBack(briefs.failed_check(outcome, when))
            context.pause()
            if shop.tip() != tip:
                raise TenfourError(f"The branch {shop.branch} was moved during the merge. Retry the task.")
            shop.advance(merged)
        context.details["commit"] = merged
        bench.restore(merged, base=merged)  # Nothing is left to keep.
