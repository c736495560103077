"""Writes the table in docs/hosts.md from what each driver claims. Run it with `make docs`."""

from typing import NamedTuple

from tenfour.config import host_facts

from .drivers import DRIVERS
from .sealed import PROJECT

PAGE = PROJECT / "docs/hosts.md"


class Row(NamedTuple):
    """One ability. Every host must have it, unless the row says what to write for a host that lacks it."""

    heading: str
    lacking: str | None = None
    having: str = "yes"
    any_client: str = "no"


ROWS = {
    "listed_at_launch": Row("Listed at launch", "at its first turn", any_client="yes"),
    "states": Row("Working and idle"),
    "needs_you": Row("[`needs_you`](watching.md) at a prompt or question"),
    "tail": Row("Prompts, tool calls and replies in `tail`"),
    "ends_turn": Row(
        "[`interrupt`](watching.md#stop-one)", "denies the next tool", "ends the turn", "only mail"
    ),
    "woken": Row("Woken when idle", "no"),
    "mail_in_turn": Row("Mail after the running tool", any_client="mentioned in results"),
    "shows_mail": Row("Mail is shown on its screen", "no"),
    "guards": Row("Edit and git [guards](files.md)"),
    "brief": Row("Brief after compaction or resume", any_client="at the start"),
    "shell": Row("`tenfour` in its shell is that agent"),
    "subagents": Row("Subagents have addresses", "no"),
    "slash_commands": Row("[Slash commands](reference.md#slash-commands)", "no"),
}


def cell(driver, ability):
    row = ROWS[ability]
    is_lacking = row.lacking and ability not in driver.ABILITIES
    return driver.TABLE_NOTES.get(ability) or (row.lacking if is_lacking else row.having)


def version(driver):
    return driver.TABLE_NOTES.get("version") or driver.NPM_PIN.rpartition("@")[2]


def page():
    drivers = DRIVERS.values()
    rows = [
        ["", *(host_facts.of(name).title for name in DRIVERS), "Any MCP client"],
        ["---"] * (len(drivers) + 2),
        ["Version run", *map(version, drivers), "the official SDK"],
    ]
    for ability, row in ROWS.items():
        rows.append([row.heading, *(cell(driver, ability) for driver in drivers), row.any_client])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows).replace("|  |", "| |")
    before, _, rest = PAGE.read_text(encoding="utf-8").partition("\n| |")
    _, _, after = rest.partition("\n\n")
    return f"{before}\n{table}\n\n{after}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
