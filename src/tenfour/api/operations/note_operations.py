"""Operations on a project's notes."""

from tenfour.api.declare import Operations, operation
from tenfour.core.actions import note_actions
from tenfour.core.records import Note


class NoteOperations(Operations):
    @operation("agent", piped="text")
    def note_set(self, key: str, text: str, *, if_version: int | None = None) -> Note:
        """Write a note for this project's agents. It is refused if you have not read the latest version.

        key: Its name, such as api or db/schema.
        text: All of its text.
        if_version: Write only if it is at this version, whatever you have read. 0 means that it is new.
        """
        return note_actions.write(self._caller, key, text, if_version=if_version)

    @operation("agent")
    def note_get(self, key: str) -> Note:
        """Read a note. From then on you are told when it changes.

        key: Its name.
        """
        return note_actions.get(self._caller, key)

    @operation("agent", nothing="This project has no notes. Write one with `tenfour note set KEY TEXT`.")
    def note_list(self) -> list[Note]:
        """List this project's notes."""
        return note_actions.list_notes(self._caller)

    @operation("agent")
    def note_history(self, key: str) -> list[Note]:
        """List a note's versions, oldest first.

        key: Its name.
        """
        return note_actions.history(self._caller, key)

    @operation("agent")
    def note_remove(self, key: str, *, if_version: int | None = None) -> Note:
        """Remove a note. Its history stays for a while.

        key: Its name.
        if_version: Remove it only if it is at this version. The default is the last that you read or wrote.
        """
        return note_actions.remove(self._caller, key, if_version=if_version)
