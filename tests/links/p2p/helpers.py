from tests.rig.waiting import eventually

SECRET = "kq7d-x2mv-9rtz-hb4w-c8ne"


def bodies(machine, *words):
    """Without the notices that machines have joined."""
    return [each["body"] for each in machine.json(*words) if "can read its posts" not in each["body"]]


def next_mail(machine, *words):
    return eventually(lambda: bodies(machine, "read", "--wait", "--timeout", "60", *words))


def linked(machine, count=1):
    """Waits until it is connected to so many peers, and has measured each."""

    def measured():
        peers = [peer for peer in machine.peers() if peer["rtt_ms"] is not None]
        return len(peers) == count and peers

    return eventually(measured, explain=lambda: machine("status").stdout)


def address(machine, name):
    """An agent elsewhere, as `who` prints it."""
    return eventually(lambda: [a["name"] for a in machine.json("who") if a["name"].startswith(f"{name}@")])[0]


def join_by_ticket(first, *others, channel="ops"):
    ticket = first("invite", channel).stdout.strip()
    for machine in others:
        machine("join", ticket)
    return ticket


def diagnosis(machine, words):
    """Waits until `doctor` fails with these words."""
    return eventually(
        lambda: words in (said := machine("doctor", status=1).stdout) and said,
        explain=lambda: machine("doctor", status=1).stdout,
    )
