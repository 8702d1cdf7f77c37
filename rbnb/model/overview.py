"""Overviews: a window of one channel reduced to equal buckets of time, for plotting.

`Grid` chooses the buckets' edges so that they line up with the store's precomputed summary cells.
"""

import numbers
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.plurals import counted
from rbnb.model.summary_cells import COUNT, MAX, MIN, SUM, Cells, numbers_in, spaced
from rbnb.model.times import FOREVER, MIN_TIME, format_duration, format_time

MAX_POINTS = 100_000
# The most numbers in one channel's overview: its buckets times the numbers in one sample.
MAX_NUMBERS = 4_000_000

# An overview's `min`, `max`, `mean` and `count`.
_Arrays = tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64], NDArray[np.int64]]


def to_points(value: object) -> int:
    """Check the number of buckets that a user asks for."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool | np.timedelta64)
    if not whole or not 1 <= (points := int(value)) <= MAX_POINTS:  # type: ignore[call-overload]
        raise InvalidArgument(f"points {value!r} is not a whole number from 1 to {MAX_POINTS:,}")
    return int(points)


def check_size(name: str, channel: Channel, points: int) -> None:
    """Refuse an overview that would hold more than `MAX_NUMBERS` numbers."""
    each = numbers_in(channel.type)
    if points * each > MAX_NUMBERS:
        most = MAX_NUMBERS // each
        raise InvalidArgument(
            f"an overview of {name!r} would have {points:,} points of {each:,} numbers, and the"
            f" limit is {MAX_NUMBERS:,} numbers: "
            + (f"ask for at most {most:,} points" if most else "request its samples instead")
        )


class Grid(NamedTuple):
    """The buckets of an overview: `buckets` of them from `start`, each `width` nanoseconds long.

    The edges are multiples of `2**level`, so a summary cell of that width or less lies wholly
    inside one bucket.
    """

    start: int = 0
    width: int = 1
    buckets: int = 0
    level: int = 0

    @classmethod
    def over(cls, low: int, high: int, points: int) -> "Grid":
        """Choose at most `points` buckets that cover the times from `low` to `high` inclusive.

        Where possible the edges are multiples of the width, so they stay put as the window moves.
        """
        span = high - low + 1
        # One bucket is kept spare, because rounding `start` down may need it.
        min_width = -(-span // max(points - 1, 1))
        # A bucket spans 4 to 8 cells, so rounding it up to whole cells loses at most 1 point in 5.
        level = max(min_width.bit_length() - 3, 0)
        step = 1 << level
        width = -(-min_width // step) * step
        if points == 1:
            start, width = low - low % step, width + step
        else:
            start = low - low % width
        if start < MIN_TIME or width > FOREVER:  # such edges could not be given as times
            start, width, level = low, -(-span // points), 0
        return cls(start, width, (high - start) // width + 1, level)

    def placed(self, cells: Cells, level: int) -> Cells:
        """Relabel cells that are `2**level` wide with the numbers of the buckets they lie in."""
        steps = (cells.keys >> (self.level - level)) - (self.start >> self.level)
        buckets = steps.view(np.uint64) // np.uint64(self.width >> self.level)
        return Cells(buckets.view(np.int64), cells.stats)


class Overview:
    """One channel's samples in equal buckets of time. `Sink.overview` makes these.

    Attributes
    ----------
    name : str
        The channel's full name.
    min, max, mean : numpy.ndarray
        Float64, with the buckets as the first axis and then the shape of a sample. NaN samples
        are left out, and an empty bucket has NaN.
    count : numpy.ndarray
        Int64, of the same shape: how many numbers each of those is made from.
    truncated : bool
        The ring has dropped samples from the requested window.
    """

    __slots__ = ("_channel", "_start", "_width", "count", "max", "mean", "min", "name", "truncated")

    def __init__(
        self, name: str, channel: Channel, truncated: bool, start: int, width: int, arrays: _Arrays
    ) -> None:
        self.name = name
        self.truncated = truncated
        self.min, self.max, self.mean, self.count = arrays
        self._channel = channel
        self._start = start
        self._width = width

    @property
    def times(self) -> NDArray[np.datetime64]:
        """When each bucket starts, as `datetime64[ns]` in UTC."""
        return spaced(self._start, self._width, len(self)).view("M8[ns]")

    @property
    def width(self) -> np.timedelta64:
        """How long each bucket lasts."""
        return np.timedelta64(min(self._width, FOREVER), "ns")

    @property
    def unit(self) -> str | None:
        """The unit of the samples. None if they have none, or if it changes in the window."""
        return self._channel.sole_unit

    @property
    def units(self) -> list[str]:
        """The different units that the samples have, oldest first."""
        return self._channel.units

    def __len__(self) -> int:
        return len(self.count)

    def __repr__(self) -> str:
        text = counted(len(self), "bucket")
        if len(self):
            width = format_duration(min(self._width, FOREVER))
            text += f" of {width} from {format_time(self._start)}"
        if len(self.units) > 1:
            text += f", in {' then '.join(self.units)}"
        return f"<Overview {self.name!r}: {text}{', truncated' * self.truncated}>"


def to_overview(
    name: str, channel: Channel, truncated: bool, grid: Grid, cells: Cells | None
) -> Overview:
    """Build an overview from cells whose keys are bucket numbers. Other buckets are empty."""
    stats = np.full((4, grid.buckets, numbers_in(channel.type)), np.nan)
    stats[COUNT] = 0
    if cells is not None:
        stats[:, cells.keys] = cells.stats[0]
    stats = stats.reshape(4, grid.buckets, *channel.type.shape)
    with np.errstate(all="ignore"):
        stats[SUM] /= stats[COUNT]
    arrays = stats[MIN], stats[MAX], stats[SUM], stats[COUNT].astype(np.int64)
    return Overview(name, channel, truncated, grid.start, grid.width, arrays)


def parts_of(overview: Overview) -> tuple[Channel, int, int]:
    """Return an overview's private fields: its channel, its start and its bucket width."""
    return overview._channel, overview._start, overview._width
