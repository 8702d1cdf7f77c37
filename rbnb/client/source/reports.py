"""Collects a source's warnings, and the frames that it could not store, for its user."""

import sys
import warnings
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, overload

from rbnb.client import log
from rbnb.client.channel_map import ChannelMap, received
from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.errors import Damaged, DataWarning, Error, InvalidFrame, with_hint
from rbnb.model.plurals import counted
from rbnb.model.series import Series

_MAX_WARNINGS = 100
_BLOCK_OVERHEAD = 2048  # Python's own memory for one block, in bytes


class UnstoredFrames(NamedTuple):
    """Frames that the ring does not accept, or that the source gives up."""

    block: Block
    channels: dict[str, Channel]  # as they were when the frames were flushed
    cause: str = ""  # why the first of them was refused

    @classmethod
    def of(cls, block: Block, channels: Mapping[str, Channel], cause: str = "") -> "UnstoredFrames":
        """Pair a block with a copy of what `channels` now says of its channels."""
        return cls(
            block, {name: channels[name] for name in block.places if name in channels}, cause
        )


class Reports:
    """Passes warnings, refusals and failures from a source's threads to its user.

    Any thread adds to them, and the user's thread takes them. `has_news` is set when there is a
    warning or a failure, or the source is closed, so that `flush` needs to test only one flag.
    """

    def __init__(self, source: str, limit: int) -> None:
        """`limit` bounds the bytes of refused frames that are kept to be handed back."""
        self.has_news = False
        self.refused = 0  # the total number of frames that were refused or lost
        self.warnings: list[str] = []
        self.failure: Error | None = None  # the error that has ended the source
        self.last_refusal: Error | None = None  # the last result of `take_refusal`
        self._source = source
        self._limit = limit
        self._first: Error | None = None  # the first refusal that has not been raised yet
        # The frames that were refused or lost since the last error was taken: their number, their
        # size, and as many of them as fit in `limit`.
        self._count = self._size = 0
        self._blocks: list[UnstoredFrames] = []

    def warn(self, text: str) -> None:
        if len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append(text)
        self.has_news = True

    def emit_warnings(self) -> None:
        """Emit the pending warnings. Call this in the user's thread.

        Each warning points at the first caller outside this package, which is the user's line.
        """
        while self.warnings:
            level, frame = 1, sys._getframe()
            while frame.f_back and frame.f_globals.get("__package__") == __package__:
                level, frame = level + 1, frame.f_back
            warnings.warn(self.warnings.pop(0), DataWarning, stacklevel=level)

    def add_refusal(self, refusal: UnstoredFrames) -> None:
        """Record refused frames. An empty block means that a change to a channel was refused."""
        block, _, cause = refusal
        what = "a frame" if block.count else "a change to a channel"
        self._note(InvalidFrame(f"the server refused {what}: {cause}"), block.count)
        self._size += block.nbytes + _BLOCK_OVERHEAD
        if block.count and (self._size <= self._limit or not self._blocks):
            self._blocks.append(refusal)

    def add_loss(self, count: int, text: str) -> None:
        """Record frames that were lost to damage in the spool. `count` is 0 if it is unknown."""
        self._note(Damaged(text), count)

    def take_refusal(self) -> Error | None:
        """Return one error for all frames refused or lost since the last call, if there are any."""
        if self._first is None:
            return None
        self.last_refusal = self._take_error(self._first, 0, [])
        return self.last_refusal

    def final_error(self, error: Error, count: int, blocks: list[UnstoredFrames]) -> Error:
        """Return the error that ends a source, including any refusals not raised yet.

        `count` and `blocks` are the queued frames that are given up.
        """
        if self._first:
            error = type(error)(f"{error}; before that, {self._first}")
        return self._take_error(error, count, blocks)

    def with_frames(self, error: Error, count: int, blocks: Sequence[UnstoredFrames] = ()) -> Error:
        """Return a copy of an error that counts the unacknowledged frames, and carries them.

        The count is added to the message as a hint, so that `cause_of` gives the message without
        it.
        """
        frames = counted(count, "frame") + (" was" if count == 1 else " were")
        copy = with_hint(type(error)(str(error)), f" ({frames} not acknowledged)" if count else "")
        copy.unacknowledged = count
        copy.frames = _Frames(self._source, blocks) if blocks else ()
        return copy

    def _note(self, error: Error, count: int) -> None:
        """Count refused or lost frames.

        A program may never call `sync`, so the first refusal is logged, and so is each tenfold
        increase of the count.
        """
        if self._first is None or len(str(self._count + count)) > len(str(self._count)):
            total = f"; {self._count + count:,} frames so far" * (self._count + count > 1)
            log.error("source %r goes on, but %s%s", self._source, error, total)
        self._first = self._first or error
        self._count += count
        self.refused += count

    def _take_error(self, error: Error, count: int, blocks: list[UnstoredFrames]) -> Error:
        """Return a copy of the error that carries the refused frames, and then forget those.

        `count` and `blocks` are further frames for the error to carry.
        """
        copy = self.with_frames(error, self._count + count, self._blocks + blocks)
        self._first, self._count, self._size, self._blocks = None, 0, 0, []
        return copy


class _Frames(Sequence[ChannelMap]):
    """The value of `Error.frames`. There may be a million, so each is made only on access."""

    def __init__(self, source: str, blocks: Sequence[UnstoredFrames]) -> None:
        self._source = source
        self._blocks = blocks
        self._starts = [0, *accumulate(each.block.count for each in blocks)]

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> ChannelMap: ...
    @overload
    def __getitem__(self, index: slice) -> list[ChannelMap]: ...
    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[each] for each in place]
        number = bisect_right(self._starts, place) - 1
        block, channels, _ = self._blocks[number]
        frame = block.first + place - self._starts[number]
        series = as_series(self._source, block.slice(frame, frame + 1), channels)
        return received(series, self._source)

    def __reduce__(self) -> tuple[type, tuple[list[ChannelMap]]]:
        return list, ([*self],)

    def __repr__(self) -> str:
        return f"<{len(self):,} frames of {self._source!r}>"


def as_series(source: str, block: Block, channels: Mapping[str, Channel]) -> dict[str, Series]:
    """Return a block's channels as `Series`, by full name and in order of time.

    Each has the type of its samples, which may differ from the channel's type in the ring.
    """
    series = {}
    for name, (track, column, row) in block.places.items():
        channel = channels.get(name, Channel()).retyped(column.type)
        timing, values = track.timing, column.values(row, 0, len(column))
        if not timing.is_sorted:
            order = timing.to_array().argsort(kind="stable")
            timing, values = timing.take(order), values[order]
        series[f"{source}/{name}"] = Series(f"{source}/{name}", channel, timing, values)
    return series
