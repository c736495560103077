"""Writes the table in docs/hosts.md from what each driver claims. Run it with `make docs`."""

from typing import NamedTuple

from tenfour.config import host_facts

from .drivers import DRIVERS
from .sealed import PROJECT

PAGE = PROJECT / "docs/hosts.md"


class Column(NamedTuple):
    """An ability that a host may lack, and what to write for a host with it and without it."""

    heading: str
    having: str = "yes"
    lacking: str = "no"


COLUMNS = {
    "listed_at_launch": Column("In `who`", having="at launch", lacking="at its first turn"),
    "woken": Column("Woken"),
    "ends_turn": Column("[`interrupt`](watching.md#stop-one)", "ends the turn", "denies the next tool"),
    "subagents": Column("[Subagent](files.md#subagents) addresses"),
    "slash_commands": Column("[Slash commands](reference.md#slash-commands)"),
}


def cell(driver, ability):
    column = COLUMNS[ability]
    return driver.TABLE_NOTES.get(ability) or (
        column.having if ability in driver.ABILITIES else column.lacking
    )


def version(driver):
    return driver.TABLE_NOTES.get("version") or driver.NPM_PIN.rpartition("@")[2]


def page():
    headings = ["Host", "Version run", *(column.heading for column in COLUMNS.values())]
    rows = [headings, ["---"] * len(headings)]
    for name, driver in DRIVERS.items():
        rows.append([host_facts.of(name).title, version(driver), *(cell(driver, each) for each in COLUMNS)])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    before, _, rest = PAGE.read_text(encoding="utf-8").partition("\n| Host |")
    _, _, after = rest.partition("\n\n")
    return f"{before}\n{table}\n\n{after}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
