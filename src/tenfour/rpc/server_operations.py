"""Declares the operations that only a server has, on the flows that it offers and a token grants."""

from typing import Any

import tenfour
from tenfour.api.declare import Operations, operation, operations_of
from tenfour.config import durations, limits
from tenfour.config.durations import Duration
from tenfour.core.agents import addresses
from tenfour.core.caller import Caller
from tenfour.core.tokens import Grant
from tenfour.errors import Invalid, NotFound, Refused, TimedOut
from tenfour.flows.definition.flow_graph import Flow
from tenfour.flows.results import FailOn, Hello, Run, RunEvents, check_outcome
from tenfour.flows.runs import run_events, run_store
from tenfour.remote import handoff
from tenfour.remote.client_transports import PROTOCOL
from tenfour.rpc.offered_flows import OfferedFlows
from tenfour.store.database import Transaction


class ServerOperations(Operations):
    def __init__(self, caller: Caller, grant: Grant, offers: OfferedFlows) -> None:
        super().__init__(caller)
        self._grant, self._offers = grant, offers

    @operation("agent")
    def hello(self, *, protocol: int = PROTOCOL) -> Hello:
        """Agree on the protocol, and learn your name and the flows that you may run.

        protocol: The version that you speak.
        """
        if protocol != PROTOCOL:
            raise Invalid(
                f"This server speaks protocol {PROTOCOL}, not {protocol}. Upgrade the older end.",
                protocols=[PROTOCOL],
            )
        flows = [each for each in self._offers.listed if self._grant.covers(f"{each.name}@{each.version}")]
        return Hello(PROTOCOL, tenfour.__version__, self._name(), flows, self._grant.handoff)

    @operation("agent")
    def run(
        self,
        flow: str,
        *,
        input: dict[str, Any] | None = None,
        key: str | None = None,
        fail_on: FailOn = "error",
    ) -> Run:
        """Run an offered flow to its end. It goes on if you leave.

        flow: Its name, or name@1.0.0.
        input: Its input.
        key: Makes a retry safe: the same key runs it only once.
        fail_on: With never, a run that does not complete is no error.
        """
        run_id = self._offers.start(self._flow(flow), self._name(), input or {}, key)
        if not run_store.wait_until_stopped(self._hub, run_id, None, self._caller.interrupt):
            raise TimedOut(f"The wait was ended, and run {run_id} goes on. Use run_events.", id=run_id)
        return check_outcome(run_store.load(self._hub, run_id).view(), fail_on, " on the server")

    @operation("agent")
    def run_start(self, flow: str, *, input: dict[str, Any] | None = None, key: str | None = None) -> Run:
        """Start an offered flow, and return at once.

        flow: Its name, or name@1.0.0.
        input: Its input.
        key: Makes a retry safe: the same key runs it only once.
        """
        run_id = self._offers.start(self._flow(flow), self._name(), input or {}, key)
        return run_store.load(self._hub, run_id).view()

    @operation("agent")
    def run_events(
        self, run: str, *, after: str | None = None, wait: bool = False, timeout: Duration | None = None
    ) -> RunEvents:
        """List the next events of a run that you started.

        run: Its id.
        after: Start after the event with this id.
        wait: If there is none, wait for one.
        timeout: Wait no longer than this.
        """
        run_id = self._visible_run(run)

        def look(tx: Transaction) -> RunEvents | None:
            page = run_events.after(tx, run_id, after)
            return page if page.events or not page.more else None

        seconds = durations.wait_seconds(wait, timeout)
        found = self._hub.wait(run_store.ENTRY_TOPIC, look, seconds, self._caller.interrupt)
        return found or RunEvents([], more=True)

    @operation("agent")
    def run_stop(self, run: str) -> Run:
        """Interrupt a run that you started. Starting it again under its key resumes it.

        run: Its id.
        """
        self._offers.stop(run_id := self._visible_run(run))
        return run_store.load(self._hub, run_id).view()

    @operation("agent")
    def replay_inspect(self, run: str, *, step: str | None = None, verbose: bool = False) -> Run:
        """Show the record of a run that you started.

        run: Its id.
        step: Only this step, by id or number, in full.
        verbose: Every attempt, with its arguments, prompts and replies.
        """
        record = run_store.load(self._hub, self._visible_run(run))
        return record.view(step and record.path_of(step), verbose=verbose or bool(step))

    @operation("agent")
    def run_adopt(self, run: str, hop: int, flow: str, digest: str, record: str) -> str:
        """Go on with a run from another home, as `tenfour handoff` asks. A repeat changes nothing.

        run: Its id, which is returned.
        hop: How often it has been handed off, this time included.
        flow: The name and version of its flow.
        digest: That of the flow as the run has it.
        record: Its entries, without definitions: JSON, compressed with zlib, in base64.
        """
        if not self._grant.handoff:
            raise Refused(handoff.NOT_GRANTED)
        self._offers.adopt(self._flow(flow), self._name(), run, hop, digest, record)
        return run

    def _name(self) -> str:
        with self._hub.read() as tx:
            return addresses.name_of(tx, self._me)

    def _flow(self, wanted: str) -> Flow:
        """Find a flow. One that is not offered and one that is not granted get the same refusal."""
        if (flow := self._offers.find(wanted)) and self._grant.covers(flow.label):
            return flow
        allowed = ", ".join(f"{each.name}@{each.version}" for each in self.hello().flows)
        raise Refused(
            f"{wanted!r:.80} is not among the flows that you may run here ({allowed or 'none'}). "
            "Both `tenfour serve --flows` and the token must name it."
        )

    def _visible_run(self, run: str) -> str:
        """Return the id of a run, if this caller may see it. A token sees the runs of its own agent."""
        run_id, name = limits.validate_label(run, "id").lower(), self._name()
        if self._grant.is_user or not self._caller.is_remote:
            return run_id
        with self._hub.read() as tx:
            label = run_store.served_label(tx, run_id, name)
        if not (label and self._grant.covers(label)):
            raise NotFound(f"You started no run {run!r:.40} here. Check its id.")
        return run_id


SERVER_OPERATIONS = operations_of(ServerOperations)
