"""Checks queued frames again, against the state of the ring that a new connection finds.

A frame was checked when it was flushed, but only against what the source knew then. The source may
have been offline, or another writer may have had the ring since. The server refuses a block as a
whole, so the frames that it would refuse are taken out here, to save the other frames of the block.

Frames from before a session's first connection could not be checked for being late. With
`late="refuse"`, that is done here too.
"""

from collections.abc import Iterator, Mapping
from itertools import compress, groupby, repeat

import numpy as np

from rbnb.client.source.queue.outbox import Batch
from rbnb.client.source.timing.stamper import late_sample
from rbnb.model.block import Block, Track, merge
from rbnb.model.channel import STRING_DTYPES, Channel
from rbnb.model.column import Column, stack_columns
from rbnb.model.errors import InvalidFrame
from rbnb.model.frame_layout import as_array
from rbnb.model.samples import to_column
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import too_far_ahead


class Recheck:
    """Checks the types and the times of blocks, before they are sent.

    It keeps each channel's newest time, so blocks must pass in the order in which they are sent.
    """

    def __init__(
        self,
        channels: Mapping[str, Channel],
        horizon: int,
        last_times: Mapping[str, int],
        last_unchecked_id: int,
    ) -> None:
        """Batches up to `last_unchecked_id` were flushed before `last_times` were known."""
        self._channels = channels
        self._horizon = horizon
        self._last = dict(last_times)
        self._last_unchecked_id = last_unchecked_id

    def split(self, block: Block, batch: Batch) -> tuple[list[Block], tuple[Block, str] | None]:
        """Split a block of a batch's frames into those that pass and those that are refused.

        The former come as blocks of consecutive frames, converted to the ring's types. The latter
        come with the reason for the first.
        """
        horizon = MAX_TIME if batch.allow_future else self._horizon
        refuses = batch.late == "refuse" and batch.id <= self._last_unchecked_id
        # For each track, whether it must not be late. Stamps may always be.
        strict = [refuses and each.names[0] not in batch.provisional for each in block.tracks]
        if all(map(self._surely_fits, block.tracks, strict, repeat(horizon))):
            for track in compress(block.tracks, strict):
                self._last.update(dict.fromkeys(track.names, track.timing.last))
            return [block], None
        causes = self._bad_values(block)
        self._add_bad_times(block, strict, horizon, causes)
        kept, refused, start = list[Block](), list[Block](), block.first
        for is_bad, alike in groupby(range(block.count), causes.__contains__):
            stretch = block.slice(start, start := start + len([*alike]))
            (refused if is_bad else kept).append(stretch if is_bad else self._retyped(stretch))
        if not refused:
            return kept, None
        return kept, (merge(refused).compacted(), causes[min(causes)])

    def _surely_fits(self, track: Track, is_strict: bool, horizon: int) -> bool:
        """Return True if a quick test shows that all frames of the track will be accepted."""
        first, last = track.timing.limits
        if is_strict and not (track.timing.is_sorted and first >= self._newest(track)):
            return False
        return last <= horizon and not any(map(self._has_other_type, track.columns))

    def _newest(self, track: Track) -> int:
        return max(map(self._last_time, track.names))

    def _last_time(self, name: str) -> int:
        return self._last.get(name, MIN_TIME)

    def _has_other_type(self, column: Column) -> bool:
        """Return whether the ring has another type for any channel of the column."""
        known = (self._channels.get(name) for name in column.names)
        dtype, shape = column.type
        return any(
            each and (each.dtype not in (None, dtype) or each.shape not in (None, shape))
            for each in known
        )

    def _bad_values(self, block: Block) -> dict[int, str]:
        """Find the frames that cannot be converted to the ring's types: the reason, by index."""
        try:
            self._retyped(block)
        except InvalidFrame as error:
            if block.count == 1:
                return {0: str(error)}
            half = block.count // 2
            later = self._bad_values(block.slice(block.first + half))
            earlier = self._bad_values(block.slice(block.first, block.first + half))
            return earlier | {half + place: cause for place, cause in later.items()}
        return {}

    def _add_bad_times(
        self, block: Block, strict: list[bool], horizon: int, causes: dict[int, str]
    ) -> None:
        """Add to `causes` the frames that are too far ahead, or are late in a `strict` track.

        A refused frame moves no channel's newest time, so the frames are judged in order.
        """
        time_ranges: list[list[tuple[int, int, int]]] = [[] for _ in range(block.count)]
        for number, (layout, timing, _) in enumerate(block.tracks):
            times, bounds = timing.to_array(), as_array(layout.bounds)
            ends = [each.reduceat(times, bounds[:-1]).tolist() for each in (np.minimum, np.maximum)]
            for place, first, last in zip(as_array(layout.frames).tolist(), *ends, strict=True):
                time_ranges[place].append((number, first, last))
        lasts, moved = [*map(self._newest, block.tracks)], set()
        for place, own in enumerate(time_ranges):
            for number, first, last in own if place not in causes else ():
                if strict[number] and first < lasts[number]:
                    name = max(block.tracks[number].names, key=self._last_time)
                    causes[place] = str(late_sample(name, first, lasts[number]))
                elif last > horizon:
                    causes[place] = str(too_far_ahead(block.tracks[number].names[0], last))
            for number, _, last in own if place not in causes else ():
                if strict[number]:
                    lasts[number] = last
                    moved.add(number)
        for number in moved:
            self._last.update(dict.fromkeys(block.tracks[number].names, lasts[number]))

    def _retyped(self, block: Block) -> Block:
        """Convert a block to the ring's types, as `flush` would have if it had known them."""

        def converted(column: Column) -> Iterator[Column]:
            for row, name in enumerate(column.names):
                alone = column.pick(row, name)
                if self._has_other_type(alone):
                    channel, values = self._channels[name], column.values(row, 0, len(column))
                    if {channel.dtype, column.type.dtype} & {*STRING_DTYPES}:
                        channel.updated(name, Channel(*column.type))  # raises if the types differ
                    alone = to_column(name, values, channel, many=True) or alone
                yield alone

        tracks = []
        for track in block.tracks:
            columns = [each for column in track.columns for each in converted(column)]
            tracks.append(track._replace(columns=stack_columns(columns)))
        return Block(block.first, block.count, tracks)
