"""Measures what the server uses, decides whether that grows, and formats the soak's report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tools.soak.clients import RINGS, ROLES


class Gauge(NamedTuple):
    """One resource of the server that is measured."""

    name: str
    allowance: float  # harmless growth, such as a pool that takes one more thread
    read: Callable[[Path, Path], float]  # from the process's folder in /proc, and the data folder


def _status(process: Path, *fields: str) -> int:
    lines = (line.split() for line in (process / "status").read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0].rstrip(":") in fields)


GAUGES = [
    # Anonymous memory: the archive's mapped pages are the kernel's to keep or drop.
    Gauge("memory MiB", 4, lambda process, data: _status(process, "RssAnon", "VmSwap") / 1024),
    Gauge("descriptors", 3, lambda process, data: len(list((process / "fd").iterdir()))),
    Gauge("threads", 2, lambda process, data: _status(process, "Threads")),
    Gauge("archive MiB", 1, lambda process, data: (data / "data.mdb").stat().st_size / 2**20),
]


def read_gauges(pid: int, data: Path) -> list[float]:
    return [gauge.read(Path(f"/proc/{pid}"), data) for gauge in GAUGES]


WARM_UP = 0.25  # the share of the run that is not judged
SHARE = 0.05  # the share by which a gauge may grow
RULE = (
    f"The first {WARM_UP:.0%} of the run is warm-up. A gauge is flat if its median over the last"
    f" third of the rest\nis above that over the first third by at most {SHARE:.0%}, or by its"
    " allowance if that is more."
)


class Trend(NamedTuple):
    """A gauge's medians early and late in the run, and the limit for the late one."""

    early: float
    late: float
    limit: float

    @property
    def flat(self) -> bool:
        return self.late <= self.limit


def warm_up_end(count: int) -> int:
    return int(count * WARM_UP)


def trend(measurements: Sequence[float], allowance: float) -> Trend:
    """Compare the first and the last third of the measurements after the warm-up.

    It uses medians, since every gauge swings with the clients that happen to be connected.
    """
    steady = measurements[warm_up_end(len(measurements)) :]
    third = len(steady) // 3
    if not third:
        raise ValueError(f"{len(measurements)} measurements are too few to show a trend")
    early = median(steady[:third])
    return Trend(early, median(steady[-third:]), early + max(early * SHARE, allowance))


MIN_WRAPS = 5  # a ring that wraps less often shows that the load was too light


class Measurement(NamedTuple):
    """The values of all gauges at one time."""

    seconds: float
    gauges: Sequence[float]
    held: Mapping[str, range]  # each ring's frames


HEADING = f"{'seconds':>8}" + "".join(f"{gauge.name:>13}" for gauge in GAUGES)


def row(measurement: Measurement) -> str:
    return f"{measurement.seconds:8.0f}" + "".join(f"{value:13.1f}" for value in measurement.gauges)


def summary(measurements: Sequence[Measurement], visits: Mapping[str, int]) -> Iterator[str]:
    yield RULE
    yield f"{'':12}{'allowance':>10}{'early':>9}{'late':>9}{'limit':>9}"
    for gauge, found in zip(GAUGES, _trends(measurements), strict=True):
        numbers = "".join(f"{value:9.1f}" for value in found)
        yield f"{gauge.name:12}{gauge.allowance:10}{numbers}  {'flat' if found.flat else 'grows'}"
    yield "wraps after the warm-up: " + ", ".join(f"{r} {_wraps(measurements, r)}" for r in RINGS)
    yield "visits: " + ", ".join(f"{role} {visits.get(role, 0)}" for role in ROLES)


def faults(measurements: Sequence[Measurement], visits: Mapping[str, int]) -> Iterator[str]:
    """Yield a message for each gauge that grew, and for each sign that the load was too light."""
    for gauge, found in zip(GAUGES, _trends(measurements), strict=True):
        if not found.flat:
            yield f"{gauge.name} grew from {found.early:.1f} to {found.late:.1f}"
    for ring in RINGS:
        if (wraps := _wraps(measurements, ring)) < MIN_WRAPS:
            yield f"ring {ring!r} wrapped {wraps} times after the warm-up, not {MIN_WRAPS} or more"
    for role in ROLES:
        if not visits.get(role):
            yield f"no visit of {role!r} wrote or read anything"


def _trends(measurements: Sequence[Measurement]) -> list[Trend]:
    columns = zip(*(measurement.gauges for measurement in measurements), strict=True)
    return [trend(column, gauge.allowance) for gauge, column in zip(GAUGES, columns, strict=True)]


def _wraps(measurements: Sequence[Measurement], ring: str) -> int:
    """Count how often the ring has dropped as many frames as it ever held, after the warm-up."""
    held = [
        each.held.get(ring, range(0)) for each in measurements[warm_up_end(len(measurements)) :]
    ]
    return (held[-1].start - held[0].start) // max(1, *map(len, held))
