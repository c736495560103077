"""Checks the schemas and answers that other machines send, outside the write lock.

Entries are received under the lock. One that needs a check is left waiting, as an early entry is. The check
runs once that transaction has ended, and the entry is then tried again with the result.
"""

import json

from tenfour.core.common import schemas
from tenfour.errors import Invalid


class CheckPending(Exception):
    """The entry must wait for a check."""


class SchemaChecks:
    """The results of the checks for one batch of entries."""

    def __init__(self) -> None:
        self._problems: dict[tuple[str, str | None], str | None] = {}
        self._pending: tuple[str, str | None] | None = None

    @property
    def is_pending(self) -> bool:
        return self._pending is not None

    def require(self, schema: str, answer: str | None = None) -> None:
        """Raise Invalid if the answer does not fit or, with no answer, if the schema cannot be used."""
        if (schema, answer) not in self._problems:
            self._pending = (schema, answer)
            raise CheckPending
        if problem := self._problems[schema, answer]:
            raise Invalid(problem)

    def run_pending(self) -> None:
        """Run the check that an entry waits for. Call this outside any transaction."""
        assert self._pending
        pending, self._pending = self._pending, None
        self._problems[pending] = _problem(*pending)


def _problem(schema_text: str, answer: str | None) -> str | None:
    try:
        schema = json.loads(schema_text)
        if not isinstance(schema, dict):
            return "The schema is not a JSON object."
        if answer is None:
            schemas.validate_schema(schema)
        else:
            schemas.check_answer(schema, answer)
    except (Invalid, ValueError, RecursionError) as error:
        return str(error)
    return None
