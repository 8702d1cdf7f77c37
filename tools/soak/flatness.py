"""The rule by which a series of readings is flat."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

WARM_UP = 0.25
SHARE = 0.05
RULE = (
    f"The first {WARM_UP:.0%} of the run is warm-up. A gauge is flat if its median over the last"
    f" third of the rest\nis above that over the first third by at most {SHARE:.0%}, or by its"
    " allowance if that is more."
)


class Trend(NamedTuple):
    early: float
    late: float
    limit: float

    @property
    def flat(self) -> bool:
        return self.late <= self.limit


def warm_up_end(count: int) -> int:
    return int(count * WARM_UP)


def trend(readings: Sequence[float], allowance: float) -> Trend:
    """Medians, since every gauge swings with the clients that happen to be there."""
    steady = readings[warm_up_end(len(readings)) :]
    third = len(steady) // 3
    if not third:
        raise ValueError(f"{len(readings)} readings are too few to show a trend")
    early = median(steady[:third])
    return Trend(early, median(steady[-third:]), early + max(early * SHARE, allowance))
