"""Interrupting an agent on the user's behalf, and finding out what came of it."""

from tenfour.core.activity_recorder import ActivityRecorder
from tenfour.core.agents import addresses, identity, interrupts, sessions
from tenfour.core.agents.interrupts import Interruption, InterruptOutcome, RunningTurn
from tenfour.core.caller import Caller
from tenfour.core.mail import sending
from tenfour.errors import Invalid, Refused
from tenfour.store.database import Transaction

ENDING_SECONDS = 20.0  # How long a host is given to end its turn.


def interrupt(caller: Caller, agent: str, text: str | None) -> Interruption:
    """Stop the turns of an agent and of its subagents, and send the agent the user's words."""
    words = text if text and not text.isspace() else None
    if agent.startswith("#"):
        raise Invalid(f"{agent} is a channel. Name one agent, from `tenfour who`.")
    with caller.sending() as tx:
        address = addresses.resolve(tx, f"@{agent.removeprefix('@')}")
        name, agent_id = address.label, str(address.agent_id)
        if agent_id == identity.user(tx):
            raise Invalid(f"{name} is you. Name an agent, from `tenfour who`.")
        turns = interrupts.running_turns(tx, agent_id)
        works_unseen = not turns and interrupts.works_unseen(tx, agent_id)
        if works_unseen and not words:
            raise Refused(
                f"{name} has no hooks on this machine, so it cannot be stopped. "
                f'You can tell it to: tenfour interrupt {name} "Stop."'
            )
        header = None
        if words:
            header = sending.post(tx, "message", sender_id=caller.agent_id, target=f"@{name}", body=words)
        for turn in turns:
            interrupts.add(
                tx, turn.session, header.seq if header and turn.session.agent_id == agent_id else None
            )
    how: InterruptOutcome
    if turns:
        ActivityRecorder(caller.hub, turns[0].session.id, caller.folder).interrupted(words or "Stop.")
        how = _outcome(caller, turns[0])
    else:
        how = "message_only" if works_unseen else "not_working"
    with caller.hub.read() as tx:
        return Interruption(name, how, sending.view(tx, caller.agent_id, header) if header else None)


def _outcome(caller: Caller, turn: RunningTurn) -> InterruptOutcome:
    """Wait for a turn that can be ended to end. Until it does, its hooks deny each tool call."""

    def has_ended(tx: Transaction) -> bool:
        return interrupts.pending(tx, turn.session.id) is None

    with caller.hub.read() as tx:
        can_react = turn.is_launch or not sessions.is_suspended(tx, turn.session.agent_id)
    if (
        turn.can_end_turn
        and can_react
        and caller.hub.wait(interrupts.TOPIC, has_ended, ENDING_SECONDS, caller.interrupt)
    ):
        return "stopped_worker" if turn.is_launch else "ended_turn"
    if turn.is_launch:
        raise Refused(
            "The process that launched this worker does not react. If it is suspended, resume it, "
            "and it will stop the worker."
        )
    return "denies_next_tool"
