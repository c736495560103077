"""Writes a record as one JSON file, and reads one back. Reading executes nothing."""

import hashlib
import json
from pathlib import Path
from typing import Any

from tenfour.config import limits
from tenfour.errors import Invalid, TenfourError
from tenfour.flows.definition import documents
from tenfour.flows.definition.flow_graph import Flow, definitions_of
from tenfour.flows.runs.run_record import MASKED_SECRETS, RunEntry, RunRecord
from tenfour.flows.values import JsonSchema
from tenfour.system import filesystem

_FAMILY = "tenfour-run/"
FORMAT = f"{_FAMILY}1"
_TEXT, _OBJECT = {"type": "string"}, {"type": "object"}
_TEXTS = {"type": "array", "items": _TEXT}
_MASKS = {
    "type": "object",
    "required": ["secrets", "places"],
    "properties": {
        "secrets": {"type": "array", "items": _TEXTS | {"minItems": 3, "maxItems": 3}},
        "places": {"type": ["array", "null"]},
    },
}
_DATA = {
    "type": "object",
    "properties": {
        **dict.fromkeys(["error", "error_code", "reason", "parent", "family"], _TEXT),
        **dict.fromkeys(["warnings", MASKED_SECRETS], _TEXTS),
        "masks": _MASKS,
        "once_starts": {"type": "object", "additionalProperties": _TEXT},
        "definitions": {"additionalProperties": {"properties": {"file": _TEXT}}},
        **dict.fromkeys(["input", "details", "budget", "spent"], _OBJECT),
        "depth": {"type": "integer", "minimum": 0},
    },
}
_FILE = {
    "properties": {
        "id": {"type": "string", "pattern": "^[0-9a-z]{12}$"},
        "entries": {"items": {"properties": {"time": {"type": "number"}, "step": _TEXT, "data": _DATA}}},
    }
}


def _text(record: RunRecord) -> str:
    """Return the file, with one entry on each line, so that it diffs well in a repository."""
    entries = ",\n".join(json.dumps(entry._asdict()) for entry in record.entries)
    return f'{{"format": "{FORMAT}", "id": "{record.id}", "entries": [\n{entries}\n]}}\n'


def approval_code(record: RunRecord, flow: Flow) -> str:
    return hashlib.sha256(json.dumps([_text(record), definitions_of(flow)]).encode()).hexdigest()[:20]


def write(record: RunRecord, file: Path) -> None:
    if len(text := _text(record)) > limits.EXPORT_BYTES:
        raise Invalid(f"Run {record.id} is over the limit of 256 MiB for a file. Inspect it on this machine.")
    try:
        if file.exists() and not (file.is_file() and _is_export(file)):
            raise Invalid(f"{file} exists, and is not an exported run. Choose another name.")
        filesystem.write_atomically(file, text.encode())
    except OSError as error:
        raise TenfourError(
            f"{file} cannot be written: {error.strerror}. Export run {record.id} to another place."
        ) from None


def _is_export(file: Path) -> bool:
    with file.open("rb") as opened:
        return _FAMILY.encode() in opened.read(100)


def read(file: Path) -> RunRecord:
    return parse(filesystem.read_text(file, limits.EXPORT_BYTES), str(file))


def parse(text: str, file: str) -> RunRecord:
    given = documents.from_json(text, file, max_depth=512)
    if not isinstance(given, dict) or not str(given.get("format")).startswith(_FAMILY):
        raise Invalid(f"{file} is not a run in the format {FORMAT}. Make one with `tenfour replay export`.")
    if given["format"] != FORMAT:
        raise Invalid(f"{file} was written by a newer Tenfour, as {given['format']!r:.40}. Upgrade this one.")
    return validate(given, str(file))


def validate(given: dict[str, Any], source: str) -> RunRecord:
    try:
        JsonSchema(_FILE).check(given, "It")
        record = RunRecord(given["id"], (RunEntry(**each) for each in given["entries"]), is_imported=True)
        for entry in record.interruptions():
            record.add(entry)
        record.flow, record.view(verbose=True)  # Building these finds the remaining damage.
    except (
        TenfourError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
        OSError,
    ) as error:
        raise Invalid(f"{source} is damaged ({error!s:.200}). Export the run again.") from None
    return record
