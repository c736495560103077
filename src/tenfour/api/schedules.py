"""Operations on schedules. The libraries behind them wait for use, as those of flows do."""

import json
from typing import TYPE_CHECKING, Any, Literal

from tenfour.api.background import summon
from tenfour.api.declare import operation
from tenfour.api.driving import WithFlows
from tenfour.core import addresses, background, limits
from tenfour.core.limits import Duration
from tenfour.errors import Invalid

if TYPE_CHECKING:
    from tenfour.flows.schedules import Schedule

DEADLINE = "1d"


class ScheduleOperations(WithFlows):
    @operation("local")
    def schedule_add(
        self,
        name: str,
        cron: str,
        action: Literal["send", "ask", "run"],
        target: str,
        text: str | None = None,
        *,
        zone: str | None = None,
        input: str | dict[str, Any] | None = None,
        deadline: Duration | None = None,
        quiet: bool = False,
    ) -> "Schedule":
        """Send, ask or run a flow at set times. Each outcome is kept and reported. For the person only.

        name: What to call it.
        cron: When, such as '30 9 * * mon-fri' or @daily.
        action: What to do.
        target: The agent, the channel or the flow.
        text: The message or the question.
        zone: A time zone, such as Europe/Paris. The default is this machine's.
        input: For run: a JSON object, or a file that holds one. It is read now.
        deadline: For ask: how long an answer may take. The default is a day.
        quiet: Report only failures.
        """
        from tenfour.core import saved_environments
        from tenfour.flows import cron as crons
        from tenfour.flows import schedules

        self._caller.require_person("`tenfour schedule add`")
        name, cron, zone = schedules.checked_name(name), crons.expression(cron), crons.zone(zone)
        if (text is None) != (action == "run") or (input is not None and action != "run"):
            raise Invalid("Give `send TO TEXT`, `ask TO TEXT` or `run FLOW [--input JSON]`.")
        if deadline is not None and (action != "ask" or not limits.seconds(deadline)):
            raise Invalid("A deadline is for ask, and is longer than 0. A flow's steps have their timeouts.")
        text = self._checked_input(target, input) if text is None else limits.body(text)
        patience = limits.seconds(deadline or DEADLINE) if action == "ask" else None
        with self._hub.write() as tx:
            if action != "run":
                to = addresses.resolve(tx, target)
                target = f"@{to.label}" if to.agent_id else to.label
            order = (name, cron, zone, action, target, text, self._caller.folder, patience, quiet)
            schedule_id = schedules.add(tx, schedules.Order(*order))
            if action == "run":
                work = saved_environments.Work("schedule", schedule_id)
                saved_environments.save(tx, self._hub.store.home, work, saved_environments.current())
            added = schedules.view(tx, schedule_id, 0)
        summon(self._caller)
        return added

    def _checked_input(self, flow: str, input: str | dict[str, Any] | None) -> str:
        """What would fail at three in the morning fails now."""
        from tenfour.flows import documents, kinds, values
        from tenfour.flows.scope import Scope

        given = values.plain(documents.object_from(input, "input", self._path), "The input")
        kinds.link(found := self._catalog().load(flow))
        Scope(found, "", given)
        return json.dumps(given)

    @operation("person", nothing="There are no schedules. See `tenfour schedule add --help`.")
    def schedule_list(self) -> "list[Schedule]":
        """List the schedules, with when each is next due and how it last went."""
        from tenfour.flows import schedules

        with self._hub.read() as tx:
            found, is_served = schedules.listing(tx), background.pid(tx)
        if found and not is_served:
            self._caller.tell(
                "Nothing fires, as the background process is not running. `tenfour schedule run NAME` "
                "starts it, and `tenfour service` keeps it running."
            )
        return found

    @operation("person")
    def schedule_show(self, name: str, *, limit: int = 5) -> "Schedule":
        """Show a schedule and its outputs, newest first.

        name: Its name.
        limit: At most this many outputs.
        """
        from tenfour.flows import schedules

        with self._hub.read() as tx:
            return schedules.view(tx, schedules.find(tx, name), limit)

    @operation("person")
    def schedule_run(self, name: str) -> "Schedule":
        """Fire a schedule now, in the background, to try it out.

        name: Its name.
        """
        from tenfour.flows import schedules

        with self._hub.write() as tx:
            schedules.hasten(tx, schedule_id := schedules.find(tx, name))
            hastened = schedules.view(tx, schedule_id, 0)
        summon(self._caller)
        return hastened

    @operation("person")
    def schedule_remove(self, name: str) -> "Schedule":
        """Remove a schedule and its outputs, and stop what it has under way.

        name: Its name.
        """
        from tenfour.core import saved_environments
        from tenfour.flows import schedules

        with self._hub.write() as tx:
            removed = schedules.view(tx, schedule_id := schedules.find(tx, name), 0)
            schedules.remove(tx, schedule_id)
        saved_environments.delete_unused(self._hub.store)
        return removed
