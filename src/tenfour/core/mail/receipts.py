from tenfour.core.agents import machines, residents
from tenfour.core.common.records import Receipt
from tenfour.core.mail.deliveries import UNCLAIMED
from tenfour.core.mail.messages import Header
from tenfour.store.database import Transaction


def for_message(tx: Transaction, header: Header) -> list[Receipt]:
    found = []
    for agent_id, name, state, detail, wake, unclaimed in tx.all(
        f"""SELECT agent_id, name, state, detail, wake, {UNCLAIMED}
            FROM deliveries JOIN agents ON agents.id = agent_id WHERE seq = ? ORDER BY name""",
        header.seq,
    ):
        if state == "queued" and (machine := machines.key_of(agent_id)):
            detail = _remote_outlook(tx, header, machine)
        elif state == "queued":
            detail = (
                _local_outlook(tx, agent_id, header.sender_id, header.seq, wake=wake)
                if unclaimed
                else "being handed over"
            )
        found.append(Receipt(name, state, detail))
    return found


def _remote_outlook(tx: Transaction, header: Header, machine: str) -> str:
    label = machines.label(tx, machine)
    if tx.value("SELECT closed FROM links WHERE channel_id = ?", header.route and header.route.via):
        return f"not known to have reached {label}; it waits until its channel is linked again"
    if tx.value("SELECT paused FROM links WHERE channel_id = ?", header.route and header.route.via):
        return "its channel's link is paused since a restore; it waits for `tenfour pairing resume`"
    if machines.is_online(tx, machine):
        return f"on its way to {label}"
    return f"{label} is silent; it waits until that is back"


def _local_outlook(tx: Transaction, agent_id: str, sender_id: str | None, seq: int, *, wake: bool) -> str:
    """When a queued message can be delivered."""
    session = tx.one(
        """SELECT conversation, working, wakeable, woken_for FROM sessions WHERE agent_id = ? AND alive(life)
           ORDER BY conversation IS NULL, NOT wakeable LIMIT 1""",
        agent_id,
    )
    if session is None:
        is_resident = wake and residents.is_resident(tx, agent_id)
        return "a resident; being started now" if is_resident else "offline; it waits until they are back"
    conversation, working, wakeable, woken_for = session
    if conversation is None and not wakeable:
        return "connected; it arrives when they next read"
    if working:
        return "working; it arrives after their current tool call or turn"
    if not wake:
        return "idle, and not woken by this; it arrives with their next turn"
    if not wakeable:
        return "idle, and their host cannot be woken; it arrives with their next turn or read"
    if tx.value("SELECT paused FROM machine"):
        return "wakes are paused; it arrives with their next turn, or after `tenfour resume`"
    if tx.value("SELECT 1 FROM stopped_loops WHERE agent_id = ? AND waker_id = ?", agent_id, sender_id):
        return "woken too often; it arrives with their next turn, or after `tenfour resume`"
    return (
        "idle; being woken now" if seq > woken_for else "idle; a wake was sent, and no turn has read it yet"
    )
