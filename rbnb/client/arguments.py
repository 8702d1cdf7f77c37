"""Every form of `Source.flush`, brought to one: a list of puts."""

from collections.abc import KeysView, Mapping, Sequence, Set
from typing import Any

import numpy as np

from rbnb.client.channel_map import ChannelMap, Put, is_dated, puts_of
from rbnb.model.errors import InvalidFrame
from rbnb.model.samples import as_array
from rbnb.model.times import SECOND, to_times
from rbnb.model.timing import Run, Timing, to_rate


def to_puts(data: Any, shared: Put, channels: Sequence[str] | None, axis: int) -> list[Put]:
    """`shared` has the timing that was given to `flush`, for the puts that have none."""
    if channels is not None:
        puts = _from_block(data, channels, axis, shared.many)
    elif axis != 0:
        raise InvalidFrame("axis= goes with a 2-D block and channels=")
    elif isinstance(data, ChannelMap):
        puts = puts_of(data)
    elif isinstance(data, Mapping):
        puts = [Put(name, value) for name, value in data.items()]
    elif hasattr(data, "iloc"):
        if not (shared.many or is_dated(data)):
            raise InvalidFrame("a DataFrame needs a DatetimeIndex, or rate= or times=")
        if shared.time is not None and not shared.many:
            raise InvalidFrame("for a DataFrame, time= goes with rate=")
        table = data.to_frame() if data.ndim == 1 else data
        shared = _with_index(shared, table)
        return [shared._replace(name=name, value=column) for name, column in table.items()]
    else:
        raise InvalidFrame(
            f"cannot flush a {type(data).__name__}: give a dict of channel names to samples,"
            " a ChannelMap, a DataFrame, or a 2-D block with channels="
        )
    if shared.timed and puts and all(put.timed for put in puts):
        raise InvalidFrame("every put has its own timing, so that given to flush applies to none")
    return [_with_index(_filled(put, shared), put.value) for put in puts]


def _filled(put: Put, shared: Put) -> Put:
    if put.timed:
        return put._replace(gap=put.gap or (shared.gap and put.rate is not None))
    return Put(put.name, put.value, *shared[2:5], put.gap or shared.gap)


def _with_index(put: Put, value: Any) -> Put:
    """The dates of a pandas index are the times, unless others are given."""
    if put.time is not None or put.times is not None or not is_dated(value):
        return put
    if put.rate is None or not len(value):
        return put._replace(times=value.index, rate=None, gap=False)
    rate, times = to_rate(put.rate), to_times(value.index)
    steady = Timing([Run(int(times[0]), rate, 0, len(times))]).to_array()
    if (stray := np.abs(times - steady) >= float(SECOND / rate / 2)).any():
        raise InvalidFrame(
            f"the index leaves the rate {put.rate} at {value.index[stray.argmax()]};"
            " without rate=, its own times are kept"
        )
    return put._replace(time=value.index[0])


def _from_block(data: Any, channels: Sequence[str], axis: int, many: bool) -> list[Put]:
    if isinstance(data, Mapping) or hasattr(data, "iloc"):
        raise InvalidFrame(f"channels= names the columns of an array, not a {type(data).__name__}")
    if isinstance(channels, Set) and not isinstance(channels, KeysView):
        raise InvalidFrame("channels= needs the names in order, and a set has none")
    names = [channels] if isinstance(channels, str) else list(channels)
    by_channel = isinstance(data, list | tuple) and (
        axis in (1, -1) if many else not any(isinstance(each, list | tuple) for each in data)
    )
    # A list of channels is left as it is, since each may have a type of its own.
    block = data if by_channel else _by_channel(data, names, axis, many)
    if len(block) != len(names):
        hint = f", with time on axis={axis}" if many else ""
        raise InvalidFrame(
            f"channels= has {len(names)} names, but the block has {len(block)} channels{hint}"
        )
    return [Put(name, values) for name, values in zip(names, block, strict=True)]


def _by_channel(data: Any, names: list[str], axis: int, many: bool) -> np.ndarray:
    block = as_array(str(names[0]) if names else "", data)
    if not many:
        if block.ndim != 1:
            raise InvalidFrame(f"a block of shape {block.shape} needs rate= or times=")
        return block
    if block.ndim == 1 and len(names) == 1:
        return block[np.newaxis]
    if block.ndim != 2 or axis not in (0, 1, -1, -2):
        raise InvalidFrame(
            f"a block must be 2-D, with time on axis 0 or 1: got shape {block.shape}, axis={axis}"
        )
    return block.T if axis in (0, -2) else block
