"""Each table is written by one package, and only the packages that own tables hold SQL.

These tests read the source. Each subject folder of `core` counts as a package of its own.
"""

import ast
import re
from collections import defaultdict
from pathlib import Path

import pytest

import tenfour
from tenfour.store.database import Store

SOURCE = Path(tenfour.__file__).parent
PACKAGES_WITH_SQL = {"store", "core", "flows", "schedules", "links", "remote"}

WRITE = re.compile(r"\b(?:INTO|DELETE\s+FROM|(?<!DO )UPDATE(?:\s+OR\s+[A-Z]+)?)\s+([a-z_]+|\{\})")
SQL = re.compile(rf"\b(?:SELECT|WHERE|PRAGMA)\b|{WRITE.pattern}")


def strings(source):
    """Yield each string in the source. An f-string has {} in place of each of its values."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)


def package_of(file):
    folders = file.parts[:-1]
    return "/".join(folders[:2] if folders[:1] == ("core",) else folders[:1])


@pytest.fixture(scope="module")
def strings_by_file():
    return {
        file.relative_to(SOURCE): list(strings(file.read_text(encoding="utf-8")))
        for file in SOURCE.rglob("*.py")
    }


@pytest.fixture(scope="module")
def writers(strings_by_file):
    """Map each table to the files that write it."""
    found = defaultdict(set)
    for file, texts in strings_by_file.items():
        for table in WRITE.findall("\n;".join(texts)):
            found[table].add(file)
    return found


@pytest.mark.slow
def test_each_table_is_written_by_exactly_one_package(writers, tmp_path, closing):
    store = Store(tmp_path / "home")
    closing.callback(store.close)
    with store.read() as tx:
        # SQLite itself writes a virtual table's shadow tables, and the list of the search index's trigrams.
        tables = tx.column(
            """SELECT name FROM pragma_table_list WHERE type IN ('table', 'virtual')
               AND name NOT GLOB 'sqlite_*' AND name != 'message_trigrams'"""
        )
    owners = {table: {package_of(file) for file in writers.get(table, ())} for table in tables}
    assert owners["reservations"] == {"core/files"}
    assert {table: packages for table, packages in owners.items() if len(packages) != 1} == {}


def test_the_core_reads_no_table_of_a_layer_above_it(writers, strings_by_file):
    above = {table for table, files in writers.items() if all(file.parts[0] != "core" for file in files)}
    assert "admissions" in above
    read = {
        (str(file), table)
        for file, texts in strings_by_file.items()
        for table in re.findall(r"\b(?:FROM|JOIN)\s+([a-z_]+)", "\n;".join(texts))
        if file.parts[0] == "core" and table in above
    }
    assert read == {("core/mail/retention.py", "runs")}  # Only their size, to leave it out of the mail's.


def test_only_merging_two_agents_writes_to_a_table_that_it_does_not_name(writers):
    # It follows each foreign key to `agents`, as SQLite itself does when an agent is deleted.
    assert {package_of(file) for file in writers["{}"]} == {"core/agents"}


def test_only_packages_that_own_tables_hold_sql(strings_by_file):
    with_sql = [file for file, texts in strings_by_file.items() if any(map(SQL.search, texts))]
    assert [str(file) for file in with_sql if file.parts[0] not in PACKAGES_WITH_SQL] == []
