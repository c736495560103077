"""Operations on the tokens that `tenfour serve` takes."""

from tenfour.api.declare import Operations, operation
from tenfour.core import tokens
from tenfour.core.agents import addresses, identity
from tenfour.core.records import Token


class TokenOperations(Operations):
    @operation("local")
    def token_create(
        self,
        agent: str,
        *,
        flows: list[str] | None = None,
        handoff: bool = False,
        channels: list[str] | None = None,
        allow: bool = False,
    ) -> Token:
        """Make a token for `tenfour serve`. It is shown only this once. User only.

        agent: The name that its holder acts under.
        flows: The flows that it may run, with commas between; '*' for all that are served.
        handoff: Let it hand over runs of those flows. What their steps gave is then taken on trust.
        channels: The channels that it may use, with commas between.
        allow: Let its mail reach residents, sessions that skip approvals, and other machines.
        """
        self._caller.require_user("Making a token")
        with self._hub.write() as tx:
            name = addresses.exact_agent(tx, agent, by=self._caller)
            return tokens.create(
                tx, name, flows=flows or [], channels=channels or [], handoff=handoff, allowed=allow
            )

    @operation("local", nothing="There are no tokens. `tenfour token create NAME` makes one.")
    def token_list(self) -> list[Token]:
        """List the tokens, and what each may do. User only."""
        self._caller.require_user("Listing the tokens")
        with self._hub.expire_and_read() as tx:
            return tokens.list_all(tx)

    @operation("local")
    def token_update(self, id: str, *, channels: list[str]) -> Token:
        """Replace the channels that a token may use. User only.

        id: Its id, from `tenfour token list`.
        channels: With commas between; '' for none.
        """
        self._caller.require_user("Changing a token")
        with self._hub.write() as tx:
            tokens.set_channels(tx, tokens.find(tx, id).id, channels)
            return tokens.find(tx, id)

    @operation("local")
    def token_allow(self, id: str) -> Token:
        """Let a token's mail reach agents that skip approvals, held mail included. User only.

        id: Its id, from `tenfour token list`.
        """
        self._caller.require_user("Allowing a token")
        with self._hub.write() as tx:
            tokens.allow(tx, tokens.find(tx, id).id)
            return tokens.find(tx, id)

    @operation("local")
    def token_resume(self, id: str) -> Token:
        """Accept a token again, after a restore has suspended it. User only.

        id: Its id, from `tenfour token list`.
        """
        self._caller.require_user("Resuming a token")
        with self._hub.write() as tx:
            tokens.resume(tx, tokens.find(tx, id).id)
            return tokens.find(tx, id)

    @operation("local")
    def token_revoke(self, id: str) -> Token:
        """Revoke a token, and end the calls that it has open. User only.

        id: Its id, from `tenfour token list`.
        """
        from tenfour.core import agent_lifecycle  # Other commands start faster without it.

        self._caller.require_user("Revoking a token")
        with self._hub.write() as tx:
            token = tokens.find(tx, id)
            if not token.allowed and (agent_id := identity.find(tx, token.agent)):
                agent_lifecycle.clear_unallowed_text(tx, agent_id)
            tokens.revoke(tx, token.id)
            return token._replace(revoked=True)
