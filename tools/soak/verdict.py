"""The readings of a soak, as a table and as a verdict."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tools.soak.flatness import RULE, Trend, trend, warm_up_end
from tools.soak.gauges import GAUGES
from tools.soak.visitor import RINGS, ROLES

MIN_WRAPS = 5


class Reading(NamedTuple):
    seconds: float
    gauges: Sequence[float]
    held: Mapping[str, range]  # each ring's frames


HEADING = f"{'seconds':>8}" + "".join(f"{gauge.name:>13}" for gauge in GAUGES)


def row(reading: Reading) -> str:
    return f"{reading.seconds:8.0f}" + "".join(f"{value:13.1f}" for value in reading.gauges)


def summary(readings: Sequence[Reading], visits: Mapping[str, int]) -> Iterator[str]:
    yield RULE
    yield f"{'':12}{'allowance':>10}{'early':>9}{'late':>9}{'limit':>9}"
    for gauge, found in zip(GAUGES, _trends(readings), strict=True):
        numbers = "".join(f"{value:9.1f}" for value in found)
        yield f"{gauge.name:12}{gauge.allowance:10}{numbers}  {'flat' if found.flat else 'grows'}"
    yield "wraps after the warm-up: " + ", ".join(f"{r} {_wraps(readings, r)}" for r in RINGS)
    yield "visits: " + ", ".join(f"{role} {visits.get(role, 0)}" for role in ROLES)


def faults(readings: Sequence[Reading], visits: Mapping[str, int]) -> Iterator[str]:
    for gauge, found in zip(GAUGES, _trends(readings), strict=True):
        if not found.flat:
            yield f"{gauge.name} grew from {found.early:.1f} to {found.late:.1f}"
    for ring in RINGS:
        if (wraps := _wraps(readings, ring)) < MIN_WRAPS:
            yield f"ring {ring!r} wrapped {wraps} times after the warm-up, not {MIN_WRAPS} or more"
    for role in ROLES:
        if not visits.get(role):
            yield f"no visit of {role!r} wrote or read anything"


def _trends(readings: Sequence[Reading]) -> list[Trend]:
    columns = zip(*(reading.gauges for reading in readings), strict=True)
    return [trend(column, gauge.allowance) for gauge, column in zip(GAUGES, columns, strict=True)]


def _wraps(readings: Sequence[Reading], ring: str) -> int:
    """How often the ring has dropped as many frames as it ever held."""
    held = [each.held.get(ring, range(0)) for each in readings[warm_up_end(len(readings)) :]]
    return (held[-1].start - held[0].start) // max(1, *map(len, held))
