"""Health checks. Each one that fails names its remedy."""

import shlex
import stat
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tenfour.core import names
from tenfour.core.settings import Settings
from tenfour.errors import TenfourError
from tenfour.flows.catalog import Catalog
from tenfour.hosts.hermes import setup as hermes
from tenfour.store.database import Store

RING_SECONDS = 2.0


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str

    def __str__(self) -> str:
        return f"{'ok  ' if self.ok else 'FAIL'}  {self.name}: {self.detail}"


def examine(home: Path, folder: Path) -> list[Check]:
    checks: list[Check] = []
    for name, findings in {
        "settings": _settings(home, folder),
        "store": _store(home),
        "flows": _flows(home, folder),
        "hermes": _hermes(),
    }.items():
        try:
            for check in findings:
                checks.append(check)
        except (TenfourError, OSError) as error:
            checks.append(Check(name, False, str(error)))
    return checks


def _settings(home: Path, folder: Path) -> Iterator[Check]:
    Settings(home, folder)
    yield Check("settings", True, "valid")


def _store(home: Path) -> Iterator[Check]:
    with closing(Store(home)) as store:
        exposed = [path for path in (home, store.path) if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]
        remedy = f"other users have access. Run: chmod go-rwx {shlex.join(map(str, exposed))}"
        yield Check("home", not exposed, remedy if exposed else f"{home} is private")

        store.check_integrity()
        topic = names.new_id()
        with store.doorbell.listening(topic) as bell:
            with store.write() as tx:
                tx.run("UPDATE machine SET tidied = tidied + 1")
                tx.rings.add(topic)
            rang = bell.wait(RING_SECONDS)
        yield Check("store", True, "whole and writable")
        yield Check(
            "doorbell",
            rang,
            "rings" if rang else "silent, so mail is slow. Put TENFOUR_HOME on a local disk.",
        )


def _flows(home: Path, folder: Path) -> Iterator[Check]:
    """Warnings, which fail nothing."""
    for warning in Catalog(home, folder).warnings():
        yield Check("flows", True, f"warning: {warning}")


def _hermes() -> Iterator[Check]:
    found = False
    for profile, home in hermes.profiles().items():
        installed, enabled = hermes.plugin_folder(home).is_dir(), hermes.is_enabled(home)
        if installed or enabled:
            found = True
            faults = {
                "is enabled but missing": not installed,
                "is not enabled": not enabled,
                "is from another version": not hermes.is_current(home),
                "cannot find this `tenfour`": not hermes.finds_command(home),
            }
            fault = next((fault for fault, present in faults.items() if present), None)
            remedy = f"the plugin {fault}. Run: tenfour setup hermes --profile {shlex.quote(profile)}"
            yield Check(
                f"hermes ({profile})", not fault, remedy if fault else "the plugin is current and enabled"
            )
    if not found and hermes.profiles():
        yield Check("hermes", False, "the plugin is not installed. Run: tenfour setup hermes")
    elif not found:
        yield Check("hermes", True, "not on this machine")
