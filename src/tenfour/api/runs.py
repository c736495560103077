"""Operations that run a flow, here or elsewhere."""

from typing import TYPE_CHECKING, Any

from tenfour.api.declare import operation
from tenfour.api.driving import Driving, FailOn, verdict
from tenfour.errors import Invalid

if TYPE_CHECKING:
    from tenfour.flows.results import Run


class RunOperations(Driving):
    @operation("local")
    def run(
        self,
        flow: str | None = None,
        *,
        input: str | dict[str, Any] | None = None,
        resume: str | None = None,
        rerun: list[str] | None = None,
        skip: list[str] | None = None,
        budget: str | dict[str, Any] | None = None,
        detach: bool = False,
        fail_on: FailOn = "error",
        replay_dir: str | None = None,
        remote: str | None = None,
    ) -> "Run":
        """Run a flow, and keep a record of it.

        flow: Its file, its name, or name@1.0.0.
        input: A JSON object, or a JSON or YAML file that holds one.
        resume: Go on with this run, repeating no step that finished.
        rerun: With resume, for the person: start this `once` step again.
        skip: With resume, for the person: go on without this unfinished step.
        budget: A JSON object with any of launches, tokens, cost and time, laid over the flow's.
        detach: Leave it to the background process, which tells you how it ends.
        fail_on: With never, a run that does not complete is no error.
        replay_dir: Also export the run into this folder, however it ends.
        remote: The URL of a server that offers the flow. With resume, only follow that run there.
        """
        from tenfour.api import elsewhere
        from tenfour.flows import documents, runs

        if remote is not None:
            if bool(flow) == bool(resume) or rerun or skip or replay_dir or budget or detach:
                raise Invalid("With --remote, give a flow's name and its --input, or else --resume.")
            given = documents.object_from(input, "input", self._path)
            return verdict(
                elsewhere.run(self._caller, remote, flow, given, resume), fail_on, " on the server"
            )
        if detach and (rerun or skip or replay_dir):
            raise Invalid("--detach goes with none of --rerun, --skip and --replay-dir. Leave it out.")
        manner: dict[str, Any] = {"budget": self._budget(budget), "detached": detach}
        if flow and not (resume or rerun or skip):
            given = documents.object_from(input, "input", self._path)
            return self._drive(
                self._catalog().load(flow),
                lambda it: it.start(given, self._path()),
                fail_on,
                replay_dir,
                **manner,
            )
        if flow or not resume or input is not None:
            raise Invalid("Give a flow and its --input, or else --resume and a run's id.")
        if rerun or skip:
            self._caller.require_person("Deciding on an unfinished step")
        if self._is_file(resume):
            raise Invalid(f"A file cannot be resumed. Go on from it with `tenfour replay fork {resume}`.")
        record = runs.load(self._hub, resume)
        return self._drive(
            record.flow, lambda it: it.resume(record, rerun or [], skip or []), fail_on, replay_dir, **manner
        )

    @operation("local")
    def handoff(self, run: str, url: str) -> "Run":
        """Stop a run here, and have a server that offers the same flow go on with it. It is safe to repeat.

        run: Its id.
        url: The server's URL.
        """
        from tenfour.api import elsewhere

        return elsewhere.hand_off(self._caller, run, url)
