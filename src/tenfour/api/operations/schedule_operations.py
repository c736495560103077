"""Operations on schedules."""

import json
from typing import TYPE_CHECKING, Literal

from tenfour.api import flow_runner
from tenfour.api.declare import StrPath, operation
from tenfour.api.flow_runner import JsonObject, WithFlows
from tenfour.config import durations, limits
from tenfour.config.durations import Duration
from tenfour.core.daemon_control import ensure_running
from tenfour.core.home_wide import daemon_state
from tenfour.errors import Invalid

if TYPE_CHECKING:
    from tenfour.schedules.timetable import Schedule

DEFAULT_DEADLINE = "1d"


class ScheduleOperations(WithFlows):
    @operation("local")
    def schedule_add(
        self,
        name: str,
        cron: str,
        action: Literal["send", "ask", "run"],
        target: StrPath,
        text: str | None = None,
        *,
        zone: str | None = None,
        input: JsonObject | None = None,
        deadline: Duration | None = None,
        quiet: bool = False,
    ) -> "Schedule":
        """Send, ask or run a flow at set times. Each outcome is kept and reported. User only.

        name: What to call it.
        cron: When, such as '30 9 * * mon-fri' or @daily.
        action: What to do.
        target: The agent, the channel or the flow.
        text: The message or the question.
        zone: A time zone, such as Europe/Paris. The default is this machine's.
        input: For run: a JSON object, or a file that holds one. It is read now.
        deadline: For ask: how long an answer may take. The default is a day.
        quiet: Report only failures.

        The fields are minute, hour, day of the month, month and weekday, as in Debian's cron. `L` (the last
        day), `mon#2` (the second Monday), `@hourly`, `@daily`, `@weekly`, `@monthly` and `@yearly` work too.
        A fixed time that a clock change skips fires just after the change, and one that comes twice fires
        once. If the system clock is set back, nothing fires twice, unless it goes back by over 3 hours.

        Mail comes from `schedule.NAME`, which refuses replies, so use `ask` to hear back. A flow runs in this
        command's folder and environment, and is resumed if the background process ends in mid-run.
        """
        from tenfour.schedules import cron as crons
        from tenfour.schedules import timetable

        self._caller.require_user("`tenfour schedule add`")
        target = self._text(target)
        name, cron, zone = timetable.checked_name(name), crons.expression(cron), crons.zone(zone)
        if (text is None) != (action == "run") or (input is not None and action != "run"):
            raise Invalid("Give `send TO TEXT`, `ask TO TEXT` or `run FLOW [--input JSON]`.")
        if deadline is not None and (action != "ask" or not durations.seconds(deadline)):
            raise Invalid("A deadline is for ask, and is longer than 0. A flow's steps have their timeouts.")
        text = self._checked_input(target, input) if text is None else limits.validate_body(text)
        spec = timetable.ScheduleSpec(
            name=name,
            cron=cron,
            zone=zone,
            action=action,
            target=target,
            text=text,
            folder=self._caller.folder,
            deadline=durations.seconds(deadline or DEFAULT_DEADLINE) if action == "ask" else None,
            quiet=quiet,
        )
        added = timetable.create(self._hub, spec, by=self._caller)
        ensure_running(self._caller)
        return added

    def _checked_input(self, flow: str, input: JsonObject | None) -> str:
        """Check the flow and its input before the schedule first fires. Return the input as JSON."""
        from tenfour.flows import values
        from tenfour.flows.runs.scope import Scope

        given = values.json_copy(self._read_object(input, "input"), "The input")
        found = self._load_flow(flow)
        flow_runner.load_functions(found)
        Scope(found, "", given)
        return json.dumps(given)

    @operation("user", nothing="There are no schedules. See `tenfour schedule add --help`.")
    def schedule_list(self) -> "list[Schedule]":
        """List the schedules, with when each is next due and how it last went."""
        from tenfour.schedules import timetable

        with self._hub.expire_and_read() as tx:
            found = timetable.listing(tx)
            is_running = daemon_state.pid(tx) or daemon_state.is_starting(tx)
        if found and not is_running:
            self._caller.callbacks.tell(
                "Nothing fires, as the background process is not running. `tenfour schedule run NAME` "
                "starts it, and `tenfour service` keeps it running."
            )
        return found

    @operation("user")
    def schedule_show(self, name: str, *, limit: int = 5) -> "Schedule":
        """Show a schedule and its outputs, newest first.

        name: Its name.
        limit: At most this many outputs.
        """
        from tenfour.schedules import timetable

        with self._hub.expire_and_read() as tx:
            return timetable.view(tx, timetable.find(tx, name), limit)

    @operation("user")
    def schedule_run(self, name: str) -> "Schedule":
        """Fire a schedule now, in the background, to try it out.

        name: Its name.
        """
        from tenfour.schedules import timetable

        with self._hub.write() as tx:
            schedule_id = timetable.find(tx, name)
            timetable.fire_now(tx, schedule_id)
            schedule = timetable.view(tx, schedule_id, 0)
        ensure_running(self._caller)
        return schedule

    @operation("user")
    def schedule_remove(self, name: str) -> "Schedule":
        """Remove a schedule and its outputs, and stop what it has under way.

        name: Its name.
        """
        from tenfour.core.home_wide import saved_environments
        from tenfour.schedules import timetable

        with self._hub.write() as tx:
            schedule_id = timetable.find(tx, name)
            removed = timetable.view(tx, schedule_id, 0)
            timetable.remove(tx, schedule_id)
        saved_environments.delete_unused(self._hub.store)
        return removed
