"""Who may see what: a network token's reach, and the senders that the user has not allowed.

A server makes each call through a store handle that names the caller's token, so the queries that every
operation shares apply these conditions. For a local caller `caller_token()` is null, and they always hold.
"""

from tenfour.config import names
from tenfour.errors import Refused
from tenfour.store.database import Transaction

_NAMED_CHANNELS = """SELECT channels.id FROM token_channels JOIN channels USING (name)
    WHERE token_id = caller_token()"""
_ALLOWED_TOKENS = "SELECT id FROM tokens WHERE allowed AND NOT suspended"
_UNALLOWED_AGENTS = "SELECT id FROM machines JOIN agents ON machine = key WHERE NOT allowed"

CHANNEL_IN_REACH = f"(caller_token() IS NULL OR channels.id IN ({_NAMED_CHANNELS}))"
"""This condition on a row of `channels` holds if the caller may use the channel."""
AGENT_IN_REACH = f"""(caller_token() IS NULL OR agents.machine IS NULL
    OR agents.id IN (SELECT agent_id FROM members WHERE channel_id IN ({_NAMED_CHANNELS})))"""
"""This condition on a row of `agents` holds if it is on this machine, or in one of the token's channels."""
MESSAGE_IN_REACH = f"(caller_token() IS NULL OR channel_id IS NULL OR channel_id IN ({_NAMED_CHANNELS}))"
"""This condition on a row of `messages` holds if it is direct, or in a channel that the caller may use."""
IS_UNATTENDED = """(
    EXISTS (SELECT 1 FROM residents WHERE agent_id = ?1)
    OR EXISTS (SELECT 1 FROM sessions WHERE agent_id = ?1 AND skips_approvals AND alive(life))
)"""
"""This condition holds if nobody would be asked before agent ?1 acts on what it reads."""
# A flow or a schedule passes an answer on, to a prompt, a command or a notice. The user chose whose answer
# that is only if the request names one agent.
_ANSWERS_A_PROGRAMS_TASK = f"""(messages.kind = 'answer' AND EXISTS (
    SELECT 1 FROM messages AS task JOIN agents AS asker ON asker.id = task.sender_id
    WHERE task.id = messages.reply_to AND task.channel_id IS NOT NULL AND asker.id = ?1
    AND (asker.name GLOB '{names.FLOW_PREFIX}*' OR asker.name GLOB '{names.SCHEDULE_PREFIX}*')
))"""
IS_READ_UNATTENDED = f"({IS_UNATTENDED} OR {_ANSWERS_A_PROGRAMS_TASK})"
"""This condition on a row of `messages` holds if agent ?1 would act on it with nobody asked."""
UNALLOWED_SOURCE = f"""CASE
    WHEN instr(sender_id, '@') THEN iif(sender_id IN ({_UNALLOWED_AGENTS}), 'machine', NULL)
    WHEN EXISTS (SELECT 1 FROM token_messages WHERE token_messages.seq = messages.seq
                 AND token_id NOT IN ({_ALLOWED_TOKENS})) THEN 'token'
END"""
"""For a row of `messages`, this is 'machine' or 'token' if it came by one that is not allowed, or null."""
MESSAGE_VISIBLE = f"""({MESSAGE_IN_REACH} AND (sender_id IS ?1 OR coalesce(
    (SELECT state IN ('queued', 'delivered') FROM deliveries WHERE seq = messages.seq AND agent_id = ?1),
    channel_id IS NOT NULL AND NOT withdrawn
    AND NOT ({IS_UNATTENDED} AND {UNALLOWED_SOURCE} IS NOT NULL)
)))"""
"""Agent ?1 may read what it sent, and what came to it or to a channel, unless that was kept from it."""
# Whether each token of a row of `agents` is allowed. It is null if none is stored, as after a revocation.
_HAS_ONLY_ALLOWED_TOKENS = f"""(SELECT min(tokens.id IN ({_ALLOWED_TOKENS})) FROM tokens
    WHERE agents.name = tokens.agent OR agents.short_name = tokens.agent AND agents.had_name_first)"""


def is_unattended(tx: Transaction, agent_id: str) -> bool:
    return bool(tx.value(f"SELECT {IS_UNATTENDED}", agent_id))


def is_unallowed(tx: Transaction, agent_id: str) -> bool:
    """Return whether a machine or a token that is not allowed can have written an agent's own texts."""
    query = f"""SELECT iif(machine IS NULL, NOT coalesce({_HAS_ONLY_ALLOWED_TOKENS}, host != 'network'),
                           id IN ({_UNALLOWED_AGENTS})) FROM agents WHERE id = ?"""
    return bool(tx.value(query, agent_id))


def authors_held_from(tx: Transaction, viewer_id: str, author_ids: set[str]) -> set[str]:
    """Return those of these agents whose profiles and reasons are kept from the viewer, as their mail is."""
    others = author_ids - {viewer_id}
    if not others or not is_unattended(tx, viewer_id):
        return set()
    return {author_id for author_id in others if is_unallowed(tx, author_id)}


def channels_in_reach(tx: Transaction) -> list[str]:
    """List the channels that the caller may use, each with its #."""
    return tx.column(f"SELECT '#' || name FROM channels WHERE {CHANNEL_IN_REACH}")


def agents_in_reach(tx: Transaction) -> list[str]:
    """List the ids of the agents that the caller may know of."""
    return tx.column(f"SELECT id FROM agents WHERE {AGENT_IN_REACH}")


def require_channel(tx: Transaction, name: str) -> None:
    """Refuse a channel that the caller's token does not name, in the same words whether it exists or not."""
    query = "SELECT 1 FROM token_channels WHERE token_id = ? AND name = ?"
    if tx.token_id and not tx.value(query, tx.token_id, name):
        raise Refused(
            f"This token does not reach #{name}. On the server, name a token's channels with "
            "`tenfour token create --channels` or `tenfour token update ID --channels`."
        )


def require_may_send_remote(tx: Transaction, channel_id: str) -> None:
    """Refuse an unallowed token's text for other machines, since they would trust it as this machine's."""
    if not tx.token_id:
        return
    if not tx.value(f"SELECT 1 FROM channels WHERE id = ? AND {CHANNEL_IN_REACH}", channel_id):
        raise Refused("That would cross a linked channel that this token does not reach. Use another token.")
    require_allowed(tx, "write to other machines")


def require_allowed(tx: Transaction, action: str) -> None:
    """Refuse an action to a token that the user has not allowed."""
    if tx.token_id and not tx.value(f"SELECT ? IN ({_ALLOWED_TOKENS})", tx.token_id):
        raise Refused(
            f"A token may {action} only once it is allowed. On the server: `tenfour token allow ID`."
        )
