"""Every form of `Source.flush`, brought to one: a list of puts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rbnb.client.channel_map import ChannelMap, Put, puts_of
from rbnb.model.errors import InvalidFrame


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
        return _from_pandas(data, shared)
    else:
        raise InvalidFrame(
            f"cannot flush a {type(data).__name__}: give a dict of channel names to samples,"
            " a ChannelMap, a DataFrame, or a 2-D block with channels="
        )
    return [
        put if put.timed else Put(put.name, put.value, *shared[2:5], put.gap or shared.gap)
        for put in puts
    ]


def _from_block(data: Any, channels: Sequence[str], axis: int, many: bool) -> list[Put]:
    if isinstance(data, Mapping) or hasattr(data, "iloc"):
        raise InvalidFrame(f"channels= names the columns of an array, not a {type(data).__name__}")
    names = [channels] if isinstance(channels, str) else list(channels)
    # Python's numbers stay objects, so that they take their channels' types.
    block = np.asanyarray(data, None if hasattr(data, "__array__") else object)
    if not many:
        if block.ndim != 1:
            raise InvalidFrame(f"a block of shape {block.shape} needs rate= or times=")
    elif block.ndim == 1 and len(names) == 1:
        block = block[np.newaxis]
    elif block.ndim != 2 or axis not in (0, 1, -1, -2):
        raise InvalidFrame(
            f"a block must be 2-D, with time on axis 0 or 1: got shape {block.shape}, axis={axis}"
        )
    elif axis in (0, -2):
        block = block.T
    if len(block) != len(names):
        hint = f", with time on axis={axis}" if many else ""
        raise InvalidFrame(
            f"channels= has {len(names)} names, but the block has {len(block)} channels{hint}"
        )
    return [Put(name, values) for name, values in zip(names, block, strict=True)]


def _from_pandas(table: Any, shared: Put) -> list[Put]:
    table = table.to_frame() if table.ndim == 1 else table
    dated = table.index.dtype.kind == "M"
    if not shared.many:
        if not dated:
            raise InvalidFrame("a DataFrame needs a DatetimeIndex, or rate= or times=")
        shared = shared._replace(times=table.index)
    elif dated and shared.times is None and shared.time is None and len(table):
        shared = shared._replace(time=table.index[0])
    return [shared._replace(name=name, value=column) for name, column in table.items()]
