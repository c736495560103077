"""Mail for a bot, which is an agent that runs a command for each message."""

from tenfour.api.mail_operations import MailOperations
from tenfour.core.common.records import Message
from tenfour.core.mail import messages, wakes
from tenfour.store.database import Transaction


class BotInbox(MailOperations):
    def next_message(self, sender: str | None) -> tuple[Message, str]:
        """Wait for a message that may start a command, and give it with the chain for that command.

        During a pause, and from the other agent of a stopped loop, mail stays queued.
        """
        wanted = self._selection(sender, 1)._replace(obeys_pause=True)
        granted: list[tuple[Message, str]] = []
        warnings: list[str] = []

        def hand_over(tx: Transaction, mail: list[Message]) -> None:
            for message in mail:
                header = messages.find(tx, self._me, message.id)
                chain = wakes.chain_of(tx, header)
                if wakes.is_loop(chain, self._me):
                    decision = wakes.decide_for_bot(tx, self._me, header, self._hub.settings)
                    warnings.extend(decision.warnings)
                    if not decision.wake:
                        return
                self._caller.hand_over(tx, [message])
                granted.append((message, wakes.extend_chain(chain, self._me)))

        while not granted:
            self._fetch(wanted, wait=True, timeout=None, hand_over=hand_over)
            while warnings:
                self._caller.tell(warnings.pop())
        return granted[0]
