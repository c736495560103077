"""The status and the feed as text."""

from tenfour.core.common.records import Event, LinkStatus, Peer, Status
from tenfour.render.record_text import format_result, request_headline
from tenfour.render.text import quoted, sanitize, short_path, table, time_or_date, timestamp


@format_result.register
def _link(link: LinkStatus) -> str:
    def row(peer: Peer) -> tuple[str, ...]:
        trip = "" if peer.rtt_ms is None else f"{peer.rtt_ms:.1f} ms"
        heard = time_or_date(peer.last_heard) if peer.rtt_ms is None else ""
        return peer.machine, peer.path, trip, str(peer.backlog), heard

    peers = table([("MACHINE", "PATH", "ROUND TRIP", "BACKLOG", "LAST HEARD"), *map(row, link.peers)])
    lines = [sanitize(link.note)] * bool(link.note)
    lines += peers.splitlines() or ["No other machine has been found. `tenfour doctor` says why."]
    return "\n  ".join([f"{link.channel} is linked:", *lines])


@format_result.register
def _event(event: Event) -> str:
    separator = ": " if event.kind == "receipt" else " "
    subject = f" ({event.subject})" if event.subject else ""
    return f"{timestamp(event.time)} {event.agent}{separator}{quoted(event.action + subject)}"


@format_result.register
def _status(status: Status) -> str:
    counts = dict(status.counts)
    size = counts.pop("store")["bytes"]
    latencies = ", ".join(f"{name} {ms:,} ms" for name, ms in status.latency_ms.items())
    lines = [f"You are {status.name}, with {status.unread} unread. Home: {sanitize(short_path(status.home))}"]
    lines += [request_headline(request) for request in status.requests]
    lines += [format_result(link) for link in status.links]
    lines += [wake_state(status)]
    lines += [f"{name.capitalize()}: {_tally(tally)}" for name, tally in counts.items()]
    return "\n".join(
        [*lines, f"Store: {size / 1e6:,.1f} MB", f"From sent to delivered: {latencies or 'none yet'}"]
    )


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"


def wake_state(status: Status) -> str:
    stopped = ["paused"] * status.paused + [f"stopped between {a} and {b}" for a, b in status.stopped_loops]
    return f"Wakes are {'; '.join(stopped)}. `tenfour resume` restarts them." if stopped else "Wakes are on."
