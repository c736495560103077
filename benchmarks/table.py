"""The rows that measures yield, and how each is printed."""

from typing import NamedTuple

PYTHON = "Tenfour, Python API"


class Figure(NamedTuple):
    what: str
    called: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def is_met(self):
        return (self.at_least or 0) <= self.value <= (self.at_most or self.value)

    def __str__(self):
        target = f"at most {self.at_most}" if self.at_most else self.at_least and f"at least {self.at_least}"
        verdict = f"{target}: {'met' if self.is_met else 'MISSED'}" if target else ""
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return f"{self.what:<50}{self.called:<34}{value:>8} {self.unit:<10}{verdict}".rstrip()


def ms(what, called, seconds, **target):
    return Figure(what, called, seconds * 1000, "ms", **target)


def rate(what, called, each_second):
    return Figure(what, called, each_second, "a second")


def ratio(what, value, **target):
    return Figure(f"  {what}", "", value, "times", **target)
