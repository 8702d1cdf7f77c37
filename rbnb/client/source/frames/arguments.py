"""Converts every form of `Source.flush`'s arguments to one form, a list of parts.

A part is a set of channels that share their times, with their values.
"""

from collections.abc import KeysView, Mapping, Sequence, Set
from typing import Any, TypeAlias

import numpy as np

from rbnb.client.channel_map import ChannelMap, Put, is_dated, puts_of
from rbnb.client.source.frames.channels import check_once_each
from rbnb.model.errors import InvalidFrame
from rbnb.model.samples import as_array
from rbnb.model.series import Series, timing_of
from rbnb.model.times import SECOND, to_times
from rbnb.model.timing import Run, Timing, to_rate

# The arguments `time`, `times`, `rate` and `gap` of `flush`. For a Series, `times` is its `Timing`.
When: TypeAlias = tuple[Any, Any, Any, bool]
# The channel names, their values, and their times. The values are a tuple with one item for each
# channel, or a 2-D array with one column for each.
FramePart: TypeAlias = tuple[tuple[Any, ...], Any, When]

# Values of these types bring no times of their own.
_PLAIN = frozenset(
    [float, int, bool, complex, str, bytes, list, tuple, np.ndarray, *np.sctypeDict.values()]
)


def to_parts(data: Any, when: When, channels: Sequence[str] | None, axis: int) -> list[FramePart]:
    """Split the `data` of a flush into parts. Raises `InvalidFrame` for a form that is unknown."""
    if channels is not None:
        names, values = _from_array(data, channels, axis, when)
        if type(values) is not tuple or _PLAIN.issuperset(map(type, values)):
            return [(names, values, when)]
        puts = [*map(Put, names, values)]
    elif axis != 0:
        raise InvalidFrame("axis= goes with a 2-D block and channels=")
    elif isinstance(data, ChannelMap):
        puts = puts_of(data)
    elif isinstance(data, Mapping):
        puts = [Put(name, value) for name, value in data.items()]
    elif hasattr(data, "iloc"):
        return [_from_table(data, Put("", None, *when))]
    else:
        raise InvalidFrame(
            f"cannot flush a {type(data).__name__}: give a dict of channel names to samples,"
            " a ChannelMap, a DataFrame, or a 2-D block with channels="
        )
    return _from_puts(puts, Put("", None, *when))


def _from_puts(puts: list[Put], shared: Put) -> list[FramePart]:
    """Group puts by their timing. A put with no timing gets `shared`, the timing of the flush."""
    if shared.timed and puts and all(put.timed for put in puts):
        raise InvalidFrame("every put has its own timing, so that given to flush applies to none")
    parts: dict[object, tuple[list[Any], list[Any], When]] = {}
    for put in puts:
        when = put[2:] if put.timed else shared[2:]
        if put.gap or shared.gap:
            when = (*when[:3], put.gap or not put.timed or put.rate is not None)
        if isinstance(put.value, Series):
            when = _of_series(Put(put.name, put.value, *when))
        elif type(put.value) not in _PLAIN:
            when = _with_index(Put(put.name, put.value, *when), put.value)[2:]
        names, values, _ = parts.setdefault(_key_of(when), ([], [], when))
        names.append(put.name)
        values.append(_without_index(put.name, put.value))
    check_once_each([put.name for put in puts])
    return [(tuple(names), tuple(values), when) for names, values, when in parts.values()]


def _key_of(when: When) -> object:
    """Return a hashable key that is equal for channels that can share their times."""
    time, times, rate, gap = when
    if isinstance(times, Timing):
        return tuple([run if isinstance(run, Run) else run.tobytes() for run in times.segments])
    if type(times) is np.ndarray and not times.dtype.hasobject:
        times = times.dtype, times.shape, times.tobytes()
    elif times is not None:
        times = id(times)
    return type(time), time, times, type(rate), rate, gap


def _of_series(put: Put) -> When:
    """Return the timing of a put whose value is a `Series`, which must be given no other times."""
    timing = timing_of(put.value)
    if put.timed or timing.count != len(put.value):
        raise InvalidFrame(
            f"channel {put.name!r}: a Series brings its own times, one for each of its values;"
            " to give others, flush its .values"
        )
    return None, timing, None, put.gap


def _from_table(data: Any, shared: Put) -> FramePart:
    """Return the one part of a pandas DataFrame or Series."""
    if not (shared.many or is_dated(data)):
        raise InvalidFrame("a DataFrame needs a DatetimeIndex, or rate= or times=")
    if shared.time is not None and not shared.many:
        raise InvalidFrame("for a DataFrame, time= goes with rate=")
    table = data.to_frame() if data.ndim == 1 else data
    when = _with_index(shared, table)[2:]
    names = tuple(table.columns.tolist())
    check_once_each(names)
    dtypes = set(table.dtypes)
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "biufc":
        return names, table.to_numpy(), when
    return names, tuple([_without_index(*each) for each in table.items()]), when


def _without_index(name: Any, value: Any) -> Any:
    """Return a pandas object as a plain array, and any other value as it is."""
    return as_array(str(name), value) if hasattr(value, "iloc") else value


def _with_index(put: Put, value: Any) -> Put:
    """Take a put's times from its pandas index of dates, unless other times are given.

    With a rate, the dates must follow that rate, and only the first is kept.
    """
    if put.time is not None or put.times is not None or not is_dated(value):
        return put
    times = to_times(value.index)
    if put.rate is None or not len(value):
        return put._replace(times=times.view("M8[ns]"), rate=None, gap=False)
    rate = to_rate(put.rate)
    steady = Timing([Run(int(times[0]), rate, 0, len(times))]).to_array()
    if (stray := np.abs(times - steady) >= float(SECOND / rate / 2)).any():
        raise InvalidFrame(
            f"the index leaves the rate {put.rate} at {value.index[stray.argmax()]};"
            " without rate=, its own times are kept"
        )
    return put._replace(time=value.index[0])


def _from_array(
    data: Any, channels: Sequence[str], axis: int, when: When
) -> tuple[tuple[Any, ...], Any]:
    """Return the names and the values for an array or a list that comes with `channels=`."""
    many, is_array = when[1] is not None or when[2] is not None, type(data) is np.ndarray
    if not is_array and (isinstance(data, Mapping) or hasattr(data, "iloc")):
        raise InvalidFrame(f"channels= names the columns of an array, not a {type(data).__name__}")
    is_set = type(channels) is not list and isinstance(channels, Set)
    if is_set and not isinstance(channels, KeysView):
        raise InvalidFrame("channels= needs the names in order, and a set has none")
    names = (channels,) if isinstance(channels, str) else tuple(channels)
    check_once_each(names)
    by_channel = (
        not is_array
        and isinstance(data, list | tuple)
        and (axis in (1, -1) if many else not any(isinstance(each, list | tuple) for each in data))
    )
    values: Any
    if by_channel:  # not made an array, since each channel may have a type of its own
        values, count = tuple(data), len(data)
    elif not is_array and many and axis in (0, -2) and _is_list_of_rows(data, len(names)):
        values, count = tuple(zip(*data, strict=True)), len(names)
    else:
        array = data if is_array else as_array(str(names[0]) if names else "", data)
        values = _in_columns(array, len(names), axis, many)
        count = values.shape[1]
    if count != len(names):
        hint = f", with time on axis={axis}" if many else ""
        raise InvalidFrame(
            f"channels= has {len(names)} names, but the block has {count} channels{hint}"
        )
    return names, values


def _is_list_of_rows(data: Any, width: int) -> bool:
    rows = type(data) is list and data and {list, tuple}.issuperset(map(type, data))
    return bool(rows) and set(map(len, data)) == {width} and np.isscalar(data[0][0])


def _in_columns(block: np.ndarray, channel_count: int, axis: int, many: bool) -> np.ndarray:
    """Return the array as 2-D, with a row for each time and a column for each channel."""
    if not many:
        if block.ndim != 1:
            raise InvalidFrame(f"a block of shape {block.shape} needs rate= or times=")
        return block[np.newaxis]
    if block.ndim == 1 and channel_count == 1:
        return block[:, np.newaxis]
    if block.ndim != 2 or axis not in (0, 1, -1, -2):
        raise InvalidFrame(
            f"a block must be 2-D, with time on axis 0 or 1: got shape {block.shape}, axis={axis}"
        )
    return block if axis in (0, -2) else block.T
