"""`ChannelMap`, the mapping of channel names to samples that sources flush and sinks return."""

import os
import warnings
from collections.abc import Iterator, Mapping
from copy import copy, deepcopy
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from rbnb.model.block import BACKFILL, LATE
from rbnb.model.channel import Channel
from rbnb.model.errors import DataWarning, InvalidArgument, InvalidFrame
from rbnb.model.frame_layout import as_array
from rbnb.model.names import a_few, channel_name, not_found
from rbnb.model.samples import to_column
from rbnb.model.series import Series, channel_of, describe, empty_series, timing_of, with_channel
from rbnb.model.times import SECOND, Int64s, TimeLike, as_datetime64, to_time, to_times
from rbnb.model.timing import Run, Timing, to_rate

if TYPE_CHECKING:
    import pandas

_REPR_LINES = 20
# Values of these types cannot change, so `put` need not copy them.
_IMMUTABLE = frozenset([type(None), bool, int, float, complex, str, bytes])


class Put(NamedTuple):
    """One channel's samples and their timing, as the user gave them to `put` or `flush`."""

    name: Any
    value: Any
    time: Any = None
    times: Any = None
    rate: Any = None
    gap: bool = False

    @property
    def timed(self) -> bool:
        """Whether any of `time`, `times` and `rate` was given."""
        return self.time is not None or self.many

    @property
    def many(self) -> bool:
        """Whether `value` is a sequence of samples, and not a single one."""
        return self.times is not None or self.rate is not None


# All maps that sinks return share this empty dict. Those maps are marked as flushed, so `put`
# replaces the dict and never adds to it.
_NO_PUTS: dict[str, Put] = {}


class ChannelMap(Mapping[str, Series]):
    """A mapping of channel names to `Series`.

    Sinks return these, keyed by full name. To flush channels of different timing as one frame,
    make an empty one and `put` them.

    Attributes
    ----------
    source : str or None
        For a map from a stream, the source that it came from.
    frames : range or None
        For a map from a stream, the numbers of its frames.
    skipped : int or None
        For a map from a stream, how many of the source's frames were passed over just before it.
        None if the ring was replaced, so that the number is unknown.
    """

    __slots__ = (
        "_flags",
        "_flushed",
        "_puts",
        "_series",
        "_unflushed",
        "frames",
        "skipped",
        "source",
    )
    _flags: int  # of its frames. It is left unset if they have none, which saves time.

    def __init__(self) -> None:
        self.source: str | None = None
        self.frames: range | None = None
        self.skipped: int | None = 0
        self._series: Mapping[str, Series] = {}  # the channels that came from a sink
        self._puts: dict[str, Put] = {}  # the channels that were added with `put`
        self._unflushed: set[str] = set()  # put since the last attempt to flush
        self._flushed = False  # if so, the next put starts a new frame

    @property
    def late(self) -> bool:
        """Whether one of its frames, from a stream, had a sample before its channel's newest."""
        return bool(getattr(self, "_flags", 0) & LATE)

    @property
    def backfill(self) -> bool:
        """Whether its frames, from a stream, were written with `backfill=True`."""
        return bool(getattr(self, "_flags", 0) & BACKFILL)

    def put(
        self,
        name: str,
        value: Any,
        *,
        time: TimeLike | None = None,
        times: Any = None,
        rate: float | Fraction | None = None,
        gap: bool = False,
    ) -> None:
        """Set a channel's samples, as a copy. The arguments are those of `Source.flush`.

        If any of `time`, `times` and `rate` is given, the channel ignores the timing that is passed
        to `flush`. Otherwise it takes that timing. The map can be used again: the first put after a
        flush starts a new frame.
        """
        try:
            name = channel_name(name)
        except InvalidArgument as error:
            raise InvalidFrame(str(error)) from None
        if self._flushed:
            self._puts, self._unflushed, self._flushed = {}, set(), False
        if name in self._unflushed:
            raise InvalidFrame(f"channel {name!r} was put already: a frame has each channel once")
        if name in self._series:
            self._series = {key: self._series[key] for key in self._series if key != name}
        try:
            self._puts[name] = Put(name, _copied(value), time, _copied(times), rate, gap)
        except TypeError as error:
            raise InvalidFrame(f"channel {name!r}: its samples cannot be copied: {error}") from None
        self._unflushed.add(name)

    def frames_of(self, name: str) -> tuple[Int64s, Int64s]:
        """Return which frames a channel's samples came in. The map must be from a stream.

        Returns `numbers` and `bounds`: frame `numbers[i]` held `values[bounds[i]:bounds[i + 1]]`.
        The samples are in order of time, so in a `late` map the numbers may go back, and repeat.
        """
        count = len(self[name])
        if self.frames and len(self.frames) == 1:
            return np.array(self.frames, np.int64), np.array([0, count], np.int64)
        if not (self.frames and hasattr(self._series, "layout")):
            raise InvalidArgument("only a map straight from a stream knows its frames")
        frames, bounds = self._series.layout(name)
        return as_array(frames) + self.frames.start, np.array(as_array(bounds))

    def to_pandas(
        self, *, layout: Literal["wide", "long"] = "wide", on: str | None = None
    ) -> "pandas.DataFrame":
        """Return the samples as a DataFrame. Needs the extra `pandas`.

        Warns with `DataWarning` if a channel changes its unit, since a table cannot show that.

        Parameters
        ----------
        layout : "wide" or "long"
            Wide has a UTC index, and a column for each channel or for each element of its samples,
            as in `lab/mic[0]`. Long has the columns time, channel and value.
        on : str, optional
            A channel whose times make the rows; the others show their latest value at each.
            By default there is a row for every time of any channel.
        """
        from rbnb.formats.table_writers.dataframe import to_dataframe

        table = to_dataframe(self, layout, None if on is None else self[on])
        if names := [name for name, series in self.items() if len(series.units) > 1]:
            text = f"the table mixes units: the unit of {a_few(names)} changes within it"
            warnings.warn(text, DataWarning, stacklevel=2)
        return table

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        units: bool = False,
        gaps: str | None = None,
    ) -> None:
        """Write a file, as `rbnb export` does. If that fails, an existing file stays as it was.

        Warns with `DataWarning` if part of the window has expired. Raises `InvalidArgument` if a
        channel's unit changes among its samples.

        Parameters
        ----------
        path : str or path
            Ends in `.csv`, `.jsonl`, `.parquet`, `.npz`, `.wav` or `.flac`, or is a folder, which
            gets a file for each blob.
        format : str, optional
            One of those suffixes without its dot, or "folder", if the path does not tell.
        units : bool
            For CSV: add a row of units below the names.
        gaps : "close", "fill" or "refuse", optional
            For WAV and FLAC, which cannot show gaps. By default they are closed, with a warning.
        """
        from rbnb.formats.save import ExportOptions, expiry_warning, save

        series = {name: with_channel(each, channel_of(each)) for name, each in self.items()}
        for put in self._puts.values():  # saving needs valid times, and no flush has checked these
            timing_of(series[put.name]).check(put.name)
        save([series], path, ExportOptions(format, units, gaps))
        if expiry := expiry_warning(series):
            warnings.warn(expiry, DataWarning, stacklevel=2)

    def __getitem__(self, name: str) -> Series:
        if self._puts and name in self._puts:
            return _preview(self._puts[name])
        try:
            return self._series[name]
        except KeyError:
            raise not_found("channel", str(name), self) from None

    def __contains__(self, name: object) -> bool:
        return name in self._series or name in self._puts

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (a miss looks for near names)

    def __iter__(self) -> Iterator[str]:
        yield from self._series
        yield from self._puts

    def __len__(self) -> int:
        return len(self._series) + len(self._puts)

    def __repr__(self) -> str:
        title = f"{len(self)} channel{'s' * (len(self) != 1)}"
        if self.frames:
            first, last = self.frames[0], self.frames[-1]
            title += f", frames {first} to {last}" if last > first else f", frame {first}"
            title += f" of {self.source!r}"
        title += ", late" * self.late + ", backfill" * self.backfill
        if self.skipped != 0:
            title += f", {self.skipped or 'an unknown number'} skipped"
        names = list(self)
        width = max(map(len, names[:_REPR_LINES]), default=0)
        lines = [f"\n  {name:{width}}  {describe(self[name])}" for name in names[:_REPR_LINES]]
        if len(names) > _REPR_LINES:
            lines.append(f"\n  and {len(names) - _REPR_LINES} more")
        return f"<ChannelMap of {title}{''.join(lines)}>"


def received(
    series: Mapping[str, Series],
    source: str | None = None,
    frames: range | None = None,
    skipped: int | None = 0,
) -> ChannelMap:
    """Make the map that a sink returns. This skips `__init__`, since it runs for every frame."""
    result = object.__new__(ChannelMap)
    result._series = series
    result.source = source
    result.frames = frames
    result.skipped = skipped
    result._puts = _NO_PUTS
    result._flushed = True
    return result


def flagged(frame: ChannelMap, flags: int) -> ChannelMap:
    """Give a map the flags of its frames, and return it."""
    frame._flags = flags
    return frame


def note_flush(frame: ChannelMap, *, done: bool) -> None:
    """Record an attempt to flush a map, which has succeeded if `done` is true.

    After a success, the next put starts a new frame. After a failure, a put may correct one
    channel, and the other channels stay.
    """
    frame._unflushed = set()
    frame._flushed = done or not frame._puts


def is_dated(value: Any) -> bool:
    """Return whether a value is a pandas object with an index of dates."""
    return hasattr(value, "iloc") and value.index.dtype.kind == "M"


def puts_of(frame: ChannelMap) -> list[Put]:
    """Return a map's channels as puts, ready to flush.

    A channel that came from a sink is renamed from "source/name" to "name".
    """
    kept = [Put(name.partition("/")[2], series) for name, series in frame._series.items()]
    return [*kept, *frame._puts.values()]


def stamped(frame: Mapping[str, Series], now: int) -> dict[str, Series]:
    """Return a map's series, with times for any put that has none.

    A single sample gets the time `now`, and samples with a rate end at `now`.
    """
    series = dict(frame)
    for put in frame._puts.values() if isinstance(frame, ChannelMap) else ():
        if put.time is None and put.times is None and not timing_of(series[put.name]).count:
            length = len(series[put.name]) * SECOND // to_rate(put.rate) if put.rate else 0
            series[put.name] = _preview(put._replace(time=as_datetime64(now - length)))
    return series


def _copied(value: Any) -> Any:
    """Return a copy of a value, since a driver may refill its buffer before the flush."""
    if type(value) in _IMMUTABLE:
        return value
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if isinstance(value, list | tuple):
        return [each if isinstance(each, float | int | str) else _copied(each) for each in value]
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, Series):
        value = copy(value)
        value.values = value.values.copy()
        return value
    return deepcopy(value)


def _preview(put: Put) -> Series:
    """Return a put as the `Series` that a new channel would store for it."""
    if isinstance(put.value, Series):
        return put.value
    if not put.timed and is_dated(put.value):
        put = put._replace(times=put.value.index)
    column = to_column(put.name, put.value, Channel(), many=put.many)
    if column is None:
        return empty_series(put.name, Channel())
    timing = Timing()
    if put.times is not None:
        timing = Timing([to_times(put.times)])
    elif put.time is not None and put.rate is not None:
        timing = Timing([Run(to_time(put.time), to_rate(put.rate), 0, len(column))])
    elif put.time is not None:
        timing = Timing([to_times([put.time])])
    return Series(put.name, Channel(*column.type), timing, column.values(0, 0, len(column)))
