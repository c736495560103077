"""A target is a function of bytes that raises if a property fails. None of this needs atheris."""

import copy
import time
from collections.abc import Callable
from typing import NamedTuple

CPU_SECONDS = 5

ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1,
    2,
    1 << 63,
    (1 << 63) - 1,
    10**400,
    0.5,
    1e11,
    1e308,
    -1e308,
    "",
    " ",
    "a",
    "a/b",
    "a[0]",
    "\0",
    "\ud800",
    "é",
    "²",
    "x" * 300,
    "{{ a }}",
    "{{",
    "running",
    "completed",
    *([], [[]], [None], ["a"], [1], [{}], {}, {"": None}, {"a": {}}, {"type": "a"}, {"$ref": "#"}),
]

ODD_WORDS = [
    "\0",
    "\r",
    "\ufeff",
    "\x85",
    "\u2028",
    "²",
    "\u0663",
    "İ",
    "ß",
    "\U0010ffff",
    "\\ud800",
    "\\UFFFFFFFF",
    "9" * 60,
    "1e999",
    "-0",
    "nan",
    "[" * 60,
    "{a," * 20,
    "$(" * 30,
    "/**",
    "/../",
    "[!",
    "[z-a]",
    "~",
    "%",
]
"""What atheris may splice in, beside what it finds for itself."""


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]

    def __call__(self, data):
        began = time.thread_time()
        self.check(data)
        assert time.thread_time() - began < CPU_SECONDS, "A small input took too long."


TARGETS = {}


def target(*seeds):
    def declare(check):
        TARGETS[check.__name__] = Target(
            check, [seed.encode() if isinstance(seed, str) else seed for seed in seeds]
        )
        return check

    return declare


def as_text(data):
    """Valid, as every surface makes sure that it is."""
    return data.decode(errors="ignore")


def edited(value, data):
    """JSON with parts dropped, swapped or replaced, three bytes an edit. Mutated text would seldom parse."""
    root = [copy.deepcopy(value)]
    for high, low, choice in zip(data[0:12:3], data[1:12:3], data[2:12:3], strict=False):
        places = list(_places(root))
        holder, key = places[(high << 8 | low) % len(places)]
        if choice < 128:
            holder[key] = copy.deepcopy(ODD_VALUES[choice % len(ODD_VALUES)])
        elif choice < 240:
            other, other_key = places[(high << 8 | low + choice - 184) % len(places)]
            holder[key] = copy.deepcopy(other[other_key])
        elif holder is not root:
            del holder[key]
    return root[0]


def _places(holder):
    for key, part in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(part, dict | list):
            yield from _places(part)


EDITS = (b"", bytes(range(3)), bytes(range(200, 206)))
"""Seeds for `edited`."""
