"""Operations on agents, and on the gateway chats that can become agents."""

from tenfour.api.declare import Operations, operation
from tenfour.core.actions import profiles
from tenfour.core.agents import addresses, chats
from tenfour.core.agents.interrupts import Interruption
from tenfour.core.records import Agent, Chat
from tenfour.core.states import Policy


class AgentOperations(Operations):
    @operation("agent", nothing="Nobody is here yet.")
    def who(self, *, all: bool = False) -> list[Agent]:
        """List the agents, those in this project first.

        all: Also those that have been offline for over a day and have no mail.

        Agents that need the user come before all others. `suspended` marks a session that was paused with
        Ctrl-Z, which gets its mail once it is continued. `unguarded` marks one whose edits are not checked.

        Only the user sees an agent's whole activity. Other agents see the kind of tool and the path. Tokens
        and linked machines see none, and see `needs_you` as `working`. Linked machines see `active` as
        `idle`.
        """
        return profiles.list_agents(self._caller, all=all)

    @operation("agent")
    def me(
        self,
        *,
        name: str | None = None,
        role: str | None = None,
        can: list[str] | None = None,
        status: str | None = None,
        policy: Policy | None = None,
    ) -> Agent:
        """Show or change your own profile.

        name: A new name. An offline agent's name comes with its inbox; a live agent's is refused.
        role: What you are here for.
        can: Your capabilities, replacing the old ones.
        status: What you are doing now.
        policy: What becomes of new mail. Only the user can loosen it.

        A name holds letters, digits, `_`, `-` and `.`. It may not hold invisible characters, or mix Latin
        with Cyrillic or Greek in one word. Two ASCII names never count as looking alike.

        Renaming keeps your inbox. If you take an offline agent's name, a name that you had chosen stays
        behind with its mail, and the mail of a generated name comes along. An agent that was never named is
        forgotten when its session ends, unless it has unread mail or an open request. Changing the policy
        releases no held mail.
        """
        profile = profiles.update(
            self._caller, name=name, role=role, capabilities=can, status=status, policy=policy
        )
        self._caller = self._caller._replace(agent_id=profile.id)
        return profile

    @operation("user")
    def interrupt(self, agent: str, text: str | None = None) -> Interruption:
        """Stop what an agent and its subagents are doing, and say how that was done.

        agent: Its name.
        text: What to tell it. It goes on from these words.

        In the result, `how` is one of five codes. With `ended_turn`, the host ended the turn, as its stop key
        does. With `denies_next_tool`, a running command or an open prompt stays, and the next tool call is
        denied; without words, so are the rest of that turn's. That is also how Hermes's one-shots and ACP
        sessions are stopped, and subagents other than OpenCode's. An interrupt never reaches a later turn.

        With `stopped_worker`, a crew's worker or a resident was killed, and its files stay. The task uses an
        attempt to try again with your words, or without any is blocked until `crew retry`. A resident's
        request fails. With `not_working`, the agent was idle or offline. With `message_only`, it cannot be
        stopped, so words are required.
        """
        from tenfour.core.actions import interrupting  # Other commands start faster without it.

        return interrupting.interrupt(self._caller, agent, text)


class ChatOperations(Operations):
    @operation("user", nothing="No chats yet. Start the Hermes gateway, and say something to its bot.")
    def chat_list(self) -> list[Chat]:
        """List the gateway's chats in which someone has spoken, those with a name first."""
        with self._hub.expire_and_read() as tx:
            return chats.list_all(tx)

    @operation("user")
    def chat_add(self, name: str, chat: str) -> Chat:
        """Make a chat an agent. Whoever Hermes lets speak there can then reach your other agents.

        name: The name by which other agents reach it.
        chat: Its key or its title, from `tenfour chat list`.

        Those who speak there cannot rename it, release held mail or loosen a policy. While the gateway is
        down, its mail waits. Each Telegram topic is a chat, as are `cron`, for Hermes's own jobs, and another
        profile's chats, such as `coder/telegram:12345`.

        In a group, Hermes keeps a conversation for each speaker, unless `group_sessions_per_user` is false.
        Mail wakes that of whoever spoke last before you named the chat or, if Hermes no longer allows them,
        of whoever speaks first after a restart. The others are subagents, whose open work passes to the chat
        after an idle hour.
        """
        with self._hub.write() as tx:
            return chats.enable(tx, addresses.exact_agent(tx, name, by=self._caller), chat)

    @operation("user")
    def chat_remove(self, name: str) -> Chat:
        """Turn Tenfour off in a chat. Its agent goes offline, and keeps its inbox.

        name: The chat's agent.
        """
        with self._hub.write() as tx:
            return chats.disable(tx, name)
