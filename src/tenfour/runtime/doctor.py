"""Health checks. Each one that fails names its remedy."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from operator import attrgetter
from pathlib import Path

from tenfour.api import elsewhere
from tenfour.core import checkout, crossing, log_file, names, restores
from tenfour.core.hub import Hub
from tenfour.core.settings import Settings
from tenfour.core.structs import Struct
from tenfour.errors import Invalid, TenfourError
from tenfour.flows.catalog import Catalog
from tenfour.hosts import host as hosts
from tenfour.hosts.host import Host
from tenfour.runtime import wiring
from tenfour.store.database import Store
from tenfour.system import is_exposed, logs, privacy_command

RING_SECONDS = 2.0
RECENT_HOURS = 24
SHOWN_ERRORS = 5


class Check(Struct):
    name: str
    ok: bool
    detail: str

    def __str__(self) -> str:
        return f"{'ok  ' if self.ok else 'FAIL'}  {self.name}: {self.detail}"


def examine(home: Path, folder: Path) -> list[Check]:
    checks: list[Check] = []
    project, found = (
        Path(checkout.root(str(folder))),
        filter(attrgetter("is_installed"), map(hosts.load, hosts.NAMES)),
    )
    parts = {"settings": _settings(home, folder), "store": _store(home), "flows": _flows(home, folder)}
    parts |= {host.name: _host(host, project) for host in found} | {"log": _log(home)}
    for name, findings in parts.items():
        try:
            for check in findings:
                checks.append(check)
        except (TenfourError, OSError) as error:
            checks.append(Check(name, False, str(error)))
        except Exception as error:  # The other checks are needed all the more.
            log_file.start("command")
            checks.append(Check(name, False, str(logs.unexpected(f"The check of {name}", error))))
    return checks


def _settings(home: Path, folder: Path) -> Iterator[Check]:
    Settings(home, folder)
    yield Check("settings", True, "valid")


def _store(home: Path) -> Iterator[Check]:
    with closing(Store(home)) as store:
        exposed = [path for path in (home, store.path) if is_exposed(path)]
        remedy = f"other users have access. Run: {privacy_command(exposed)}"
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
        yield from _links(store)
    yield from _restore(home)


def _restore(home: Path) -> Iterator[Check]:
    """Warn of what a restore has suspended, until the user has decided on it."""
    with closing(Hub(home, home, urgent=True)) as hub, hub.read() as tx:
        steps = hub.restore_notice.splitlines() if hub.restore_notice else restores.pending_steps(tx)
    if steps:
        yield Check("restore", True, "warning: " + "\n        ".join(steps))


def _flows(home: Path, folder: Path) -> Iterator[Check]:
    """Warnings, which fail nothing. The workers are asked for a flow that is called and is not here."""
    told: list[str] = []
    settings = Settings()
    with suppress(Invalid):  # They have a check of their own.
        settings = Settings(home, folder)
    stand_in = partial(elsewhere.stand_in, settings, told.append)
    found = list(Catalog(home, folder, None, stand_in).warnings())
    for warning in dict.fromkeys(told + found):
        yield Check("flows", True, f"warning: {warning.removeprefix('Warning: ')}")


def _log(home: Path) -> Iterator[Check]:
    """Warn of recent errors. They fail no check, since their cause may have been fixed."""
    file, since = home / log_file.NAME, datetime.now(UTC) - timedelta(hours=RECENT_HOURS)
    recent = [error for error in logs.errors(file) if error.time >= since]
    counts = Counter((error.process, error.summary) for error in recent)
    latest = {(error.process, error.summary): error.time for error in recent}
    lines = [f"warning: errors in the last {RECENT_HOURS} hours. The details are in {file}"]
    for process, summary in sorted(latest, key=latest.__getitem__)[-SHOWN_ERRORS:]:
        count = counts[process, summary]
        repeats = f" ({count} times)" if count > 1 else ""
        lines.append(f"{latest[process, summary]:%F %T} {process}: {summary}{repeats}")
    if recent:
        yield Check("log", True, "\n        ".join(lines))


def _links(store: Store) -> list[Check]:
    with store.read() as tx:
        if not crossing.is_linked(tx):
            return []
        from tenfour.links import membership, secrets
        from tenfour.links.fleet import book
        from tenfour.links.p2p import diagnosis

        checks = []
        for link in membership.staying(tx):
            ok, reasons = (book.diagnosis if link.broker else diagnosis.of)(tx, link)
            lines = filter(None, [*reasons, secrets.weakness(link.name, link.secret)])
            checks.append(Check(f"#{link.name}", ok, "\n        ".join(lines)))
        return checks


def _host(host: Host, project: Path) -> Iterator[Check]:
    scopes = list(wiring.wired_scopes(host, project))
    for scope in scopes:
        fault = wiring.fault(host, scope, project)
        where = "this project" if scope.project else scope.profile
        yield Check(
            f"{host.name} ({where})" if where else host.name, not fault, fault or "wired, and it answers"
        )
    if not scopes:
        yield Check(host.name, True, f"not set up. To connect it, run: tenfour setup {host.name}")
