"""`Series`: one channel's values and times, in the form in which users read them.

A series may be given a channel with its whole history. It picks the metadata of its own samples
only when asked, so that making one stays cheap. The functions here give the rest of rbnb access to
a series' private fields.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbnb.model.channel import NUMBER_DTYPES, Channel
from rbnb.model.times import Int64s, format_time
from rbnb.model.timing import Run, Timing, plain_rate


class Series:
    """The samples of one channel in order of time, with the metadata of that time.

    Sinks make these; there is no need to build one. If the metadata changes within a series, it has
    the last description, MIME type and attributes.

    Attributes
    ----------
    name : str
        The channel's full name.
    values : numpy.ndarray
        The samples, with time as the first axis. Text and blobs are `str` and `bytes` objects.
    truncated : bool
        The ring has dropped samples from the requested window.
    """

    __slots__ = (
        "_channel",
        "_cut",
        "_own_channel",
        "_times",
        "_whole",
        "name",
        "truncated",
        "values",
    )

    def __init__(
        self,
        name: str,
        channel: Channel,
        timing: Timing,
        values: NDArray[Any],
        truncated: bool = False,
        cut: tuple[int, int] | None = None,
    ) -> None:
        self.name = name
        self.values = values
        self.truncated = truncated
        self._channel = channel
        self._whole = timing
        self._cut = cut  # this series' part of `_whole`, which is sliced only when asked for
        self._times: NDArray[np.datetime64] | None = None

    @property
    def _timing(self) -> Timing:
        return self._whole.slice(*self._cut) if self._cut else self._whole

    @property
    def _own(self) -> Channel:
        """The channel with only the versions of its metadata that these samples have."""
        if not self._channel.history:
            return self._channel
        if not hasattr(self, "_own_channel"):
            timing, channel = self._timing, self._channel
            if timing.count:
                channel = channel.of_samples(timing.first, timing.last, partial(_next_time, timing))
            self._own_channel: Channel = channel
        return self._own_channel

    @property
    def times(self) -> NDArray[np.datetime64]:
        """The time of each sample, as `datetime64[ns]` in UTC. NaT for samples not yet stamped."""
        if self._times is None:
            if (timing := self._timing).count:
                self._times = timing.to_array().view("M8[ns]")
            else:
                self._times = np.full(len(self.values), "NaT", "M8[ns]")
        return self._times

    @property
    def rate(self) -> float | None:
        """Samples a second, if all samples belong to runs of one rate. An int if it is whole."""
        rate = self._timing.rate
        return None if rate is None else plain_rate(rate)

    @property
    def runs(self) -> list[Run]:
        """The runs that the samples belong to, in order. Explicit times are in none."""
        return [segment for segment in self._timing.segments if isinstance(segment, Run)]

    @property
    def gaps(self) -> list[int]:
        """The index of the first sample after each gap between runs, as `numpy.split` takes it."""
        return self._timing.gaps()

    @property
    def dtype(self) -> str:
        """The name of a numpy number type, or "text" or "blob"."""
        return self._channel.type.dtype

    @property
    def unit(self) -> str | None:
        """The unit of the samples. None if they have none, or if it changes among them."""
        return self._own.sole_unit

    @property
    def units(self) -> list[str]:
        """The different units that the samples have, oldest first."""
        return self._own.units

    @property
    def description(self) -> str | None:
        return self._own.description

    @property
    def mime(self) -> str | None:
        return self._own.mime

    @property
    def attributes(self) -> Mapping[str, Any]:
        return dict(self._own.attributes)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Series, (self.name, self._own, self._timing, self.values, self.truncated)

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype) if copy else np.asarray(self.values, dtype)

    def __repr__(self) -> str:
        return f"<Series {self.name!r}: {describe(self)}>"


def empty_series(name: str, channel: Channel, truncated: bool = False) -> Series:
    dtype, shape = channel.type
    values = np.empty((0, *shape), NUMBER_DTYPES.get(dtype, object))
    return Series(name, channel, Timing(), values, truncated)


def cut(series: Series, start: int, stop: int) -> Series:
    """Return the samples from index `start` up to `stop` as a series."""
    timing, values = series._timing.slice(start, stop), series.values[start:stop]
    return Series(series.name, series._channel, timing, values, series.truncated)


def timing_of(series: Series) -> Timing:
    return series._timing


def channel_of(series: Series) -> Channel:
    """Return the series' channel, with the metadata of its own samples."""
    return series._own


def whole_channel_of(series: Series) -> Channel:
    """Return the channel that the series was given. For a chunk, it covers the whole window."""
    return series._channel


def with_channel(series: Series, channel: Channel) -> Series:
    """Return the same samples with other metadata."""
    return Series(series.name, channel, series._whole, series.values, series.truncated, series._cut)


def by_version(series: Series) -> list[Series]:
    """Split a series wherever its metadata changes."""
    if not (len(series) and (history := series._own.history)):
        return [series]
    timing = series._timing
    bounds = [0, *(timing.count_before(until) for until, _ in history), len(series)]
    return [cut(series, start, stop) for start, stop in pairwise(bounds)]


def taken(series: Series, chosen: Int64s) -> Series:
    """Return the samples with these indices."""
    if not len(chosen):
        return cut(series, 0, 0)
    timing = timing_of(series).take(chosen)
    return Series(series.name, series._channel, timing, series.values[chosen])


def joined(parts: Sequence[Series]) -> Series:
    """Return the samples of all parts, sorted by time, with the metadata of the first."""
    if len(parts) == 1:
        return parts[0]
    timing = Timing.join(map(timing_of, parts))
    values = np.concatenate([each.values for each in parts])
    series = Series(parts[0].name, parts[0]._channel, timing, values)
    return series if timing.is_sorted else taken(series, timing.to_array().argsort(kind="stable"))


def _next_time(timing: Timing, time: int) -> int | None:
    index = timing.count_before(time)
    return timing.at(index) if index < timing.count else None


def describe(series: Series) -> str:
    """Return one line that sums up a series: its value or size, its rate and its times."""
    timing, kind = series._timing, series._channel.type
    if len(series) == 1 and not kind.shape and kind.dtype != "blob":
        value = series.values[0]
        text = repr(value[:40] + "…" * (len(value) > 40)) if kind.dtype == "text" else str(value)
    else:
        text = f"{len(series):,} x {kind}"
    parts = [f"{text} {' then '.join(series.units)}".rstrip()]
    if timing.count == 1:
        parts.append(f"at {format_time(timing.first)}")
    elif timing.count:
        if series.rate is not None:
            parts.append(f"{series.rate:.10g} Hz")
        parts.append(f"{format_time(timing.first)} to {format_time(timing.last)}")
    if gaps := len(series.gaps):
        parts.append(f"{gaps} gap{'s' * (gaps > 1)}")
    if series.truncated:
        parts.append("truncated")
    return ", ".join(parts)
