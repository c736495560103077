"""Records what one session does, with its secrets masked.

A host's hooks use a recorder, and so does the process that reads a worker's output. Recording is never worth
a failure, so an entry that the store cannot take is dropped.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from tenfour.config import limits
from tenfour.config.secrets import Secrets, mask_likely_secrets
from tenfour.core.agents import activity, sessions
from tenfour.core.agents.activity import ToolUse
from tenfour.core.home_wide import desktop_notifications
from tenfour.core.hub import Hub
from tenfour.core.projects import project_lookup
from tenfour.core.states import ActivityKind
from tenfour.errors import StoreError, TenfourError

SCANNED_CHARACTERS = 10 * limits.ACTIVITY_CHARACTERS


class ActivityRecorder:
    """Each method is one write transaction, so call it outside any other."""

    def __init__(self, hub: Hub, session_id: int, folder: str, *, secret_names: Iterable[str] = ()) -> None:
        """The secrets in this process's variables are masked, and so are those in `secret_names`."""
        self._hub, self._session_id, self._folder = hub, session_id, folder
        self._secrets = Secrets(hub.settings)
        for name in secret_names:
            with suppress(TenfourError):  # It is not set here.
                self._secrets.value(name)

    def prompt(self, text: str) -> None:
        """Record what the model was told. Someone has spoken, so no question is open any more."""
        self.answered()
        self._add("prompt", text)

    def reply(self, text: str) -> None:
        self._add("reply", text)

    def begin_call(self, call_id: str, use: ToolUse) -> None:
        self._add("tool", use, call_id)

    def end_call(self, call_id: str) -> None:
        """End a tool call, and the question that was asked about it."""
        self._close(call_id=call_id)

    def ask(self, about: str | ToolUse, call_id: str = "") -> None:
        """Record that the session waits for the user: to permit this call, or to answer this question."""
        self._add("needs_you", about or "asks a question", call_id)

    def answered(self, call_id: str | None = None) -> None:
        """End the question about one call, or all of them."""
        self._close(kind="needs_you", call_id=call_id)

    def interrupted(self, text: str) -> None:
        """Record that the user stopped the session, with these words."""
        self._add("interrupt", text)

    def _close(self, *, kind: ActivityKind | None = None, call_id: str | None = None) -> None:
        with suppress(StoreError), self._hub.write(durable=False, optional=True) as tx:
            activity.close(tx, self._session_id, kind=kind, call_id=call_id)

    def _add(self, kind: ActivityKind, content: str | ToolUse, call_id: str = "") -> None:
        if isinstance(content, ToolUse):
            content = ToolUse(content.action, self._masked(content.subject), self._masked(content.path))
        elif not (content := self._masked(content)):
            return
        with suppress(StoreError):
            project_id = self._project_id
            with self._hub.write(durable=False, optional=True) as tx:
                session = sessions.get(tx, self._session_id)
                if sessions.is_printed_elsewhere(tx, session, kind):
                    return
                activity.add(tx, session, kind, content, call_id=call_id, project_id=project_id)
                if kind == "needs_you":
                    tx.notify(desktop_notifications.TOPIC)

    @cached_property
    def _project_id(self) -> str:
        return project_lookup.of_folder(self._hub.store, self._folder).id

    def _masked(self, text: str) -> str:
        """Mask a text before it is cut, since the cut could leave part of a secret."""
        scanned = text.strip()[:SCANNED_CHARACTERS].encode(errors="replace").decode()
        masked = mask_likely_secrets(self._secrets.mask(scanned))
        if len(masked) > limits.ACTIVITY_CHARACTERS:
            masked = f"{masked[: limits.ACTIVITY_CHARACTERS]} [...]"
        return self._secrets.mask_error(masked)
