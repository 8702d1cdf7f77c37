"""Checks queued frames again, against the state of the ring that a new connection finds.

A frame was checked when it was flushed, but only against what the source knew then. The source may
have been offline, or another writer may have had the ring since. The server refuses a block as a
whole, so the frames that it would refuse are taken out here, to save the other frames of the block.
"""

from collections.abc import Iterator, Mapping
from itertools import groupby

from rbnb.client.source.reports import RefusedFrames
from rbnb.model.block import Block, Track, merge
from rbnb.model.channel import STRING_DTYPES, Channel
from rbnb.model.column import Column, stack_columns
from rbnb.model.errors import InvalidFrame
from rbnb.model.frame_layout import as_array
from rbnb.model.samples import to_column
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import going_back, too_far_ahead


class Recheck:
    """Applies the server's checks of types and times to blocks, before they are sent.

    It keeps each channel's last time, so blocks must pass in the order in which they are sent.
    """

    def __init__(
        self, channels: Mapping[str, Channel], last_times: Mapping[str, int], horizon: int
    ) -> None:
        self._channels = channels
        self._last = dict(last_times)
        self._horizon = horizon

    def split(self, block: Block, allow_future: bool) -> tuple[list[Block], RefusedFrames | None]:
        """Split a block into the frames that the ring accepts and those that it would refuse.

        The accepted frames come as blocks of consecutive frames, converted to the ring's types.
        """
        horizon = MAX_TIME if allow_future else self._horizon
        if all(self._surely_fits(track, horizon) for track in block.tracks):
            for track in block.tracks:
                self._last.update(dict.fromkeys(track.names, track.timing.last))
            return [block], None
        causes = self._bad_values(block)
        self._add_bad_times(block, horizon, causes)
        kept, refused, start = list[Block](), list[Block](), block.first
        for is_bad, alike in groupby(range(block.count), causes.__contains__):
            stretch = block.slice(start, start := start + len([*alike]))
            (refused if is_bad else kept).append(stretch if is_bad else self._retyped(stretch))
        if not refused:
            return kept, None
        return kept, RefusedFrames(merge(refused).compacted(), causes[min(causes)])

    def _surely_fits(self, track: Track, horizon: int) -> bool:
        """Return True if a quick test shows that all frames of the track will be accepted."""
        if not track.timing.is_valid():
            return False
        last = max(map(self._last_time, track.names))
        in_time = last <= track.timing.first and track.timing.last <= horizon
        return in_time and not any(self._has_other_type(column) for column in track.columns)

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

    def _add_bad_times(self, block: Block, horizon: int, causes: dict[int, str]) -> None:
        """Add to `causes` the frames whose times go back, or are too far ahead.

        A refused frame moves no channel's last time, so the frames are judged in order.
        """
        time_ranges: list[list[tuple[int, int, int]]] = [[] for _ in range(block.count)]
        for number, (layout, timing, _) in enumerate(block.tracks):
            times, bounds = timing.to_array(), as_array(layout.bounds)
            ends = times[bounds[:-1]].tolist(), times[bounds[1:] - 1].tolist()
            for place, first, last in zip(as_array(layout.frames).tolist(), *ends, strict=True):
                time_ranges[place].append((number, first, last))
        lasts, moved = [max(map(self._last_time, each.names)) for each in block.tracks], set()
        for place, own in enumerate(time_ranges):
            for number, first, last in own if place not in causes else ():
                if first < lasts[number]:
                    name = max(block.tracks[number].names, key=self._last_time)
                    causes[place] = str(going_back(name, first, lasts[number]))
                elif last > horizon:
                    causes[place] = str(too_far_ahead(block.tracks[number].names[0], last))
            for number, _, last in own if place not in causes else ():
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
