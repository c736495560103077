"""Judges a soak by its histories. Each check yields a sentence for each breach that it finds."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import pairwise

from .agent import LEGS
from .shared_state import FILES, LOG_CEILING

DATABASE_BOUND = 16 << 20  # Retention's budget, and what it must keep: unread mail, recent requests and runs.
LOG_BOUND = LOG_CEILING + (8 << 20)  # The transaction that crosses the ceiling is let finish.


def grouped(events, *fields):
    groups = defaultdict(list)
    for event in events:
        key = tuple(getattr(event, field) for field in fields)
        groups[key if key[1:] else key[0]].append(event)
    return groups


def lost(events):
    yield from _lost_mail(events)
    yield from _lost_steps(events)


def damaged(events):
    yield from (f"the store is damaged: {flaw}" for store in events["examined"] for flaw in store.flaws)


def _lost_mail(events):
    got, replies = grouped(events["got"], "agent", "id"), grouped(events["got"], "agent", "reply_to")
    for post in events["sent"] + events["asked"]:
        news = replies[post.agent, post.id]
        has_expired = post.may_expire and any("expired before" in notice.start for notice in news)
        for reader in post.readers:
            if not (copies := got[reader, post.id]) and not has_expired:
                yield f"{reader} never got {post.id}, which {post.agent} was told is stored"
            if any(copy.digest != post.digest for copy in copies):
                yield f"{reader} got {post.id} with another text"
    answered = grouped(events["answered"], "id")
    for request in events["asked"]:
        heard = {reply.digest for reply in replies[request.agent, request.id] if reply.kind == "answer"}
        if not heard or {answer.digest for answer in answered[request.id]} - heard:
            yield f"{request.agent} never got the answer to {request.id}"


def _lost_steps(events):
    batons = {(leg.run, leg.leg + 1): leg.baton for leg in events["leg ended"]}  # The last try of each.
    for run, legs in grouped(events["leg began"], "run").items():
        if (run, LEGS) not in batons:
            yield f"run {run} never reached its end"
        if any(leg.leg and leg.baton != batons.get((run, leg.leg)) for leg in legs):
            yield f"run {run} lost a step's output after it had passed it on"
    ends = {baton for (_, leg), baton in batons.items() if leg == LEGS}
    for run in events["ran"] + events["resumed"]:
        if run.output not in ends:
            yield f"a run ran its last step again after {run.agent} was told that it had completed"


def disorder(events):
    """A reader gets mail once, and before any that was sent after it was acknowledged, whoever sent that."""
    posts = {post.id: post for post in events["sent"] + events["asked"]}
    confirmed = {(each.agent, id): each.at for each in reversed(events["confirmed"]) for id in each.ids}
    turned_down = {each.token for each in events["turned down"]}
    for reader, copies in grouped(events["got"], "agent").items():
        seen, newest = set(), None
        for copy in copies:
            if copy.at > confirmed.get((reader, copy.id), math.inf):
                yield f"{reader} got {copy.id} again after confirming it"
            if copy.id in seen and not copy.repeat:
                yield f"{reader} got {copy.id} twice, and was not told that it is a repeat"
            if copy.start.partition(" ")[0] in turned_down:
                yield f"{reader} got {copy.id}, although its sender was told that it was not stored"
            if copy.id not in seen and (post := posts.get(copy.id)):
                if newest and post.at < newest.began:
                    yield f"{reader} got {newest.id} before the earlier {post.id}"
                newest = post if not newest or post.began > newest.began else newest
            seen.add(copy.id)
    for run, legs in grouped(events["leg began"], "run").items():
        if any(later.leg < earlier.leg for earlier, later in pairwise(legs)):
            yield f"run {run} went back to an earlier step"


def two_owners(events):
    for thing, each in _terms(events).items():
        yield from (f"{one} and {other} both had {thing}" for one, other in _overlaps(each))
    for (request, attempt), owners in grouped(events["accepted"], "id", "attempt").items():
        if len({owner.agent for owner in owners}) > 1:
            yield f"two agents were given attempt {attempt} at request {request}"
    for request, answers in grouped(events["answered"], "id").items():
        if len(answers) > 1:
            yield f"request {request} was completed twice"


def _terms(events):
    """An agent surely owns a thing from when it is told so until it starts to release it, or is killed."""
    kills, jumps = grouped(events["killing"], "name"), events["jumped"]

    def after(moment, candidates):
        index = bisect_right(candidates, moment, key=lambda event: event.at)
        return candidates[index] if index < len(candidates) else None

    def held(start, ends):
        death = after(int(start.life.rpartition("-")[2]) / 1e9, kills[start.agent])
        return min((end.at for end in (death, after(start.at, ends[start.life])) if end), default=start.at)

    terms = defaultdict(list)
    releases, answers, finishes, hand_ins = (
        grouped(events[end], "life") for end in ("releasing", "answering", "leg ended", "handing in")
    )
    for reservation in events["reserved"]:
        end = held(reservation, releases)
        if reservation.ttl:
            jump = after(reservation.began, jumps)
            end = min(end, reservation.began + reservation.ttl, jump.began if jump else math.inf)
        for file in set().union(*map(FILES.get, reservation.paths)):
            terms[f"file {file}"].append((reservation.at, end, reservation.agent, reservation.shared))
    for task in events["accepted"]:
        terms[f"request {task.id}"].append((task.at, held(task, answers), task.agent, False))
    for claim in events["claimed"]:
        terms[f"task {claim.id}"].append((claim.at, held(claim, hand_ins), claim.agent, False))
    for leg in events["leg began"]:
        terms[f"run {leg.run}"].append((leg.at, held(leg, finishes), leg.agent, False))
    return terms


def _overlaps(terms):
    current = []
    for start, end, agent, is_shared in sorted(term for term in terms if term[0] < term[1]):
        current = [term for term in current if term[0] > start]
        yield from ((other, agent) for _, other, shares in current if not (shares and is_shared))
        current.append((end, agent, is_shared))


def unbounded(events):
    for file, bound in (("database", DATABASE_BOUND), ("log", LOG_BOUND)):
        if (size := peak(events, file)) > bound:
            yield f"the {file} grew to {size / 2**20:.0f} MiB, past its bound of {bound >> 20}"


def peak(events, file):
    return max((getattr(sizes, file) for sizes in events["sizes"]), default=0)


def halted(events):
    """An agent got an error that it should not have, or things stood still after a fault had passed."""
    yield from (event.why for event in events["crashed"] + events["stalled"])


def untested(events, found, least):
    """A soak in which little happened proves nothing."""
    for what, needed in least.items():
        if found[what] < needed:
            yield f"only {found[what]} of {what!r}, where {needed} are needed"
    for fault in set(events["began"][0].faults) - {fault.name for fault in events["fault"]}:
        yield f"{fault!r} never struck"


def counts(events):
    found = Counter({name: len(each) for name, each in events.items()})
    skews = [copy.skew for copy in events["got"]]
    return {
        "messages": found["sent"],
        "MiB of mail": sum(post.size for post in events["sent"]) >> 20,
        "copies read": found["got"],
        "repeats": sum(copy.repeat for copy in events["got"]),
        "requests": found["asked"],
        "requests taken over": sum(task.attempt > 1 for task in events["accepted"]),
        "reservations": found["reserved"],
        "reservations refused": found["kept out"],
        "runs": len(grouped(events["leg began"], "run")),
        "steps run again": found["leg began"] - len(grouped(events["leg began"], "run", "leg")),
        "days between the clocks that stamped mail": round((max(skews) - min(skews)) / 86_400)
        if skews
        else 0,
        **{f"KiB of {file} at most": peak(events, file) >> 10 for file in ("database", "log")},
    }


def fault_counts(events):
    return {
        "kills": len(events["killing"]),
        "brief stops": len(events["stopped"]),
        "refusals for a held lock": len(events["locked"]),
        "refusals for a full disk": len(events["full"]),
        "clock jumps": len(events["jumped"]),
    }


LEAST = {
    "messages": 500,
    "MiB of mail": DATABASE_BOUND >> 20,
    "repeats": 1,
    "requests": 50,
    "reservations": 10,
    "reservations refused": 1,
    "runs": 5,
    "steps run again": 1,
    "refusals for a held lock": 1,
    "refusals for a full disk": 1,
    "days between the clocks that stamped mail": 30,
}

CHECKS = (lost, disorder, two_owners, unbounded)
